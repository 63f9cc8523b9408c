"""Fused optimisers whose whole state sits in fixed tensors, as a graph needs."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

Rule = Literal["sgd", "adam", "adamw"]


class Optimiser:
    """SGD, Adam or AdamW over the trainable ones among `parameters`.

    `lr` is a tensor on their device: change it in place. `clip` bounds the gradient's norm.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        rule: Rule,
        lr: float,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        clip: float | None = None,
    ) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._clip = clip
        device = self._parameters[0].device
        self.lr = torch.tensor(lr, device=device)
        self._inner: torch.optim.Optimizer
        if rule == "sgd":
            self._inner = torch.optim.SGD(
                self._parameters, self.lr, momentum, weight_decay=weight_decay, fused=True
            )
            moments = ["momentum_buffer"] if momentum else []
        else:
            adam = torch.optim.AdamW if rule == "adamw" else torch.optim.Adam
            self._inner = adam(
                self._parameters,
                self.lr,
                weight_decay=weight_decay,
                fused=True,
                capturable=device.type == "cuda",
            )
            moments = ["exp_avg", "exp_avg_sq"]
        # PyTorch would make this state in the first step, too late to save it before a warm-up.
        for parameter in self._parameters:
            state = self._inner.state[parameter]
            state.update({name: torch.zeros_like(parameter) for name in moments})
            if rule != "sgd":
                state["step"] = torch.zeros((), device=device)

    def descend(self, loss: Tensor) -> None:
        """Take one step down `loss`. No other parameter gets a gradient."""
        self._inner.zero_grad()
        torch.autograd.backward(loss, inputs=self._parameters)
        if self._clip is not None:
            nn.utils.clip_grad_norm_(self._parameters, self._clip)
        self._inner.step()

    def memory(self) -> list[Tensor]:
        """Return what is remembered of earlier steps. All zeros is a fresh start."""
        return [tensor for state in self._inner.state.values() for tensor in state.values()]
