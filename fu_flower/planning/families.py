"""Chooses the kind of reference that each audited model is judged against.

Retrainings from the original's first weights lie much closer together than those with a start of
their own. They are a fair standard only for a model that began from those weights too.
"""

from collections.abc import Iterable
from functools import cached_property

import torch

from fu_flower.audits.model_set import Family
from fu_flower.engine import Weights
from fu_flower.models import initial_weights
from fu_flower.settings import Settings
from fu_flower.store.model import Model
from fu_flower.store.records import Request
from fu_flower.store.run import Run
from fu_flower.strategies import Stage

_LEAST_CORRELATION = 0.1
_LEAST_WEIGHTS = 64
_DEVIATIONS = 4
"""A correlation must exceed this many standard deviations of that of unrelated weights."""


class Families:
    """Gives the family of references for each model that results from one request."""

    def __init__(self, run: Run, settings: Settings, request: Request) -> None:
        self._run, self._settings, self._request = run, settings, request

    def of_result(self, result: Model) -> Family:
        """Return the family of a method's result.

        It shares the original's start if the framework recorded that it derives from the original,
        and each of its layers still correlates with the original's first weights.
        """
        derives = self._run.record.erased_by(self._request).among(result.ancestry)
        if derives and result.architecture == self._original.architecture and self._start:
            seed, first = self._start
            each = result.students.values() or [result.weights]
            if all(_began_from(weights, first) for weights in each):
                return Family(result.architecture, seed)
        return Family(result.architecture)

    def of_original(self, others: Iterable[Family]) -> Family:
        """Return the original's family: the tightest of `others` that suits it, if one does."""
        architecture = self._original.architecture
        shared = (f for f in others if f.architecture == architecture and f.start is not None)
        return next(shared, Family(architecture))

    @cached_property
    def _original(self) -> Model:
        return self._run.model(self._request)

    @cached_property
    def _start(self) -> tuple[int, Weights] | None:
        """The seed of the original's first weights and their random matrices, if they are known.

        An earlier request may have started afresh, and an imported model began elsewhere.
        """
        architecture = self._original.architecture
        earlier = [r.id for r in self._run.record.requests if int(r.id) < int(self._request.id)]
        for stage in (*(Stage("forget", request) for request in earlier[::-1]), Stage("train")):
            seed = stage.weights_seed(self._settings.seed)
            first, other = (initial_weights(architecture, own) for own in (seed, seed + 1))
            drawn = {
                name: value
                for name, value in first.items()
                if value.dim() > 1 and value.numel() >= _LEAST_WEIGHTS
                if not value.equal(other[name])
            }
            if drawn and _began_from(self._original.weights, drawn):
                return seed, drawn
        return None


def _began_from(weights: Weights, first: Weights) -> bool:
    """Return whether every tensor of `first` correlates with its namesake in `weights`."""
    return bool(weights) and all(
        torch.corrcoef(torch.stack([value.flatten(), weights[name].flatten()]).double())[0, 1]
        > max(_LEAST_CORRELATION, _DEVIATIONS / value.numel() ** 0.5)
        for name, value in first.items()
    )
