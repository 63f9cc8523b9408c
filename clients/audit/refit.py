"""Refits each audited model's last layer on a retained client's data, to imitate the original.

If a method only changed what the last layer makes of the features, this brings the leaver back.
"""

import torch
from torch import Tensor

from fu_flower.clients.audit.evaluator import Evaluator, Outputs
from fu_flower.engine import Weights

_MOST_SAMPLES = 128
_RIDGE = 0.3
"""The penalty on the change of the weights, relative to the features' mean variance."""


def refitted_heads(evaluator: Evaluator) -> dict[tuple[int, str], Weights]:
    """Return a `weight` and a `bias` for each candidate, by its position and its network's key."""
    rows = {"train": evaluator.rng.permutation(evaluator.clean_train_rows())[:_MOST_SAMPLES]}
    if not len(rows["train"]):
        return {}
    heads, target = {}, None
    for position, candidate in enumerate(evaluator.instruction.candidates):
        network = evaluator.load(candidate, used := evaluator.own_network(candidate))
        outputs = evaluator.run(network, evaluator.samples(candidate, rows))
        target = outputs.logits if target is None else target
        starts = [{name: value.cpu() for name, value in network.head.state_dict().items()}]
        starts += [evaluator.old_head()] * candidate.takes_old_head
        heads[position, used.key] = refit(outputs, target, starts)
    return heads


def refit(outputs: Outputs, target: Tensor, starts: list[Weights]) -> Weights:
    """Return a last layer whose logits for the features of `outputs` come near `target`.

    It is the best of `starts`, plus a ridge regression of what that misses. The bias is free.
    """
    missed = [(target.double() - outputs.with_head(h).logits).nan_to_num(0, 0, 0) for h in starts]
    best = int(torch.stack([each.var(dim=0, correction=0).sum() for each in missed]).argmin())
    head, residuals = starts[best], missed[best]
    features = outputs.features.double().nan_to_num(0, 0, 0)
    centred = features - features.mean(dim=0)
    kernel = centred @ centred.T
    penalty = float(_RIDGE * kernel.trace() / features.shape[1]) or 1.0
    kernel += penalty * torch.eye(len(kernel))
    change = torch.linalg.solve(kernel, residuals - residuals.mean(dim=0)).T @ centred
    shift = residuals.mean(dim=0) - change @ features.mean(dim=0)
    return {"weight": (head["weight"] + change).float(), "bias": (head["bias"] + shift).float()}
