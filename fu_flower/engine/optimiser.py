"""Fused optimisers that keep all their state in fixed tensors, as a CUDA graph requires.

They use PyTorch's functional optimisers, because the first use of an optimiser class imports the
compiler, which takes seconds.
"""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

Rule = Literal["sgd", "adam", "adamw"]


class Optimiser:
    """SGD, Adam or AdamW, in a form that a CUDA graph can capture.

    Args:
        parameters: The parameters, on their final device. Those that do not require a gradient are
            ignored, and at least one must require it.
        rule: `"sgd"`, `"adam"` or `"adamw"`.
        lr: The initial learning rate.
        momentum: SGD's momentum. The other rules ignore it.
        weight_decay: The L2 penalty, or AdamW's decoupled decay.
        clip: The largest norm of the whole gradient, or None for no clipping.
        proximal_mu: The weight of the pull toward the parameters at the last call of `anchor`.
        betas: The decay of Adam's two moments.

    Attributes:
        lr: The learning rate, as a tensor on the parameters' device. Change it in place.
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
        proximal_mu: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._rule, self._momentum, self._decay, self._clip = rule, momentum, weight_decay, clip
        self._mu, self._betas = proximal_mu, betas
        self._anchors = [p.detach().clone() for p in self._parameters] if proximal_mu else []
        self.lr = torch.tensor(lr, device=self._parameters[0].device)
        self.last_loss = torch.full_like(self.lr, torch.nan, dtype=torch.float32)
        moments = 2 if rule != "sgd" else int(momentum > 0)
        self._state = [[torch.zeros_like(p) for p in self._parameters] for _ in range(moments)]
        if rule != "sgd":
            self._state.append([self.lr.new_zeros(()) for _ in self._parameters])

    def step(self, loss: Tensor) -> None:
        """Take one step down the scalar `loss`. Only these parameters get a gradient from it."""
        for parameter in self._parameters:
            parameter.grad = None
        torch.autograd.backward(loss, inputs=self._parameters)
        self.last_loss.copy_(loss.detach().view(()))
        for parameter, anchor in zip(self._parameters, self._anchors, strict=False):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self._mu)
        if self._clip is not None:
            nn.utils.clip_grad_norm_(self._parameters, self._clip)
        used = [n for n, parameter in enumerate(self._parameters) if parameter.grad is not None]
        weights = [self._parameters[n] for n in used]
        state = [[column[n] for n in used] for column in self._state]
        with torch.no_grad():
            self._update(weights, [weight.grad for weight in weights], state)

    def anchor(self) -> None:
        """Make the present parameters those toward which `proximal_mu` pulls."""
        for anchor, parameter in zip(self._anchors, self._parameters, strict=False):
            anchor.copy_(parameter.detach())

    def state_tensors(self) -> list[Tensor]:
        """Return the momentum buffers, moments and step counts. Zeroing them resets the state."""
        return [tensor for column in self._state for tensor in column]

    def _update(self, weights: list[Any], gradients: list[Any], state: list[list[Any]]) -> None:
        arguments: dict[str, Any] = {"lr": self.lr, "weight_decay": self._decay}
        arguments |= {"fused": True, "maximize": False}
        if self._rule == "sgd":
            buffers = state[0] if state else [None] * len(weights)
            arguments |= {"momentum": self._momentum, "dampening": 0.0, "nesterov": False}
            sgd(weights, gradients, buffers, **arguments)
        else:
            means, squares, counts = state
            arguments |= {"beta1": self._betas[0], "beta2": self._betas[1], "eps": 1e-8}
            arguments |= {"decoupled_weight_decay": self._rule == "adamw", "amsgrad": False}
            arguments |= {"capturable": self.lr.is_cuda}
            adam(weights, gradients, means, squares, [], counts, **arguments)
