"""Which retrainings a model is judged against, and where they are cached.

Retrainings from the original's first weights lie much closer together than those with a start of
their own. They are a fair standard only for a model that began from those weights too.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import torch

from fu_flower.audits.model_set import Family
from fu_flower.models import initial_weights
from fu_flower.ops.originals import Original
from fu_flower.ops.user_code import input_sources, model_sources
from fu_flower.requests.request import Request
from fu_flower.ridge.options import ridge_options
from fu_flower.settings import Settings, training_values
from fu_flower.store.checkpoints import Checkpoints, read_card
from fu_flower.store.model import Model
from fu_flower.strategies import Method, registry
from fu_flower.strategies.retrain import Retrain, RetrainWithServerData

_TRAINING = 1
"""Raise this when a release changes what given settings train, so that no reference is reused."""
_LEAST_CORRELATION = 0.1
_LEAST_WEIGHTS = 64
_DEVIATIONS = 4
"""A correlation must exceed this many standard deviations of that of unrelated weights."""


@dataclass(frozen=True)
class Reference:
    """One retraining without the leavers. Its batches are drawn independently of the others'."""

    name: str
    replicate: int
    family: Family
    rounds: int
    folder: Path
    has_own_training: bool

    @property
    def checkpoints(self) -> Path:
        """The folder of its rounds. A method's own training keeps its other files beside that."""
        return self.folder / "checkpoints" if self.has_own_training else self.folder

    @property
    def id(self) -> str:
        """The name of its row."""
        return f"{self.name}-{self.replicate}"

    def rounds_left(self) -> int:
        """Return the rounds that the cache lacks."""
        latest = Checkpoints(self.checkpoints).latest()
        return self.rounds - (read_card(latest).rounds if latest else 0)


@dataclass(frozen=True)
class References:
    """The references for the models that result from one `original` and one `request`."""

    original: Original
    request: Request

    @cached_property
    def model(self) -> Model:
        """The original's weights."""
        return Model.load(self.original.path)

    @property
    def first_replicates(self) -> range:
        """The numbers of the references that an audit begins with."""
        return range(1, self.original.settings.retrainings + 1)

    def family_of(self, result: Model, method: str, settings: Settings) -> Family:
        """Return the family of the result of a `method`, which is empty if none ran.

        Only a result that derives from the original shares its start.
        """
        derives = self.original.run.record.erased_by(self.request).among(result.ancestry)
        is_alike = derives and not self.original.training_key and began_alike(result, self.model)
        family = Family(result.architecture, self.model.start if is_alike else None)
        if method and (found := registry.find(method)).learns_at_server(settings):
            return replace(family, method=method, values=json.dumps(found.own_settings(settings)))
        return family

    def training_of(self, family: Family) -> tuple[type[Method], Settings]:
        """Return the method whose `train_original` makes these references, and its settings."""
        original = self.original
        if not family.method:
            return original.method if original.training_key else Retrain, original.settings
        method = registry.find(family.method)
        has_own = method.train_original is not Method.train_original
        settings = registry.resolve(json.loads(family.values), original.settings, [family.method])
        return method if has_own else RetrainWithServerData, settings

    def family_of_original(self, others: Iterable[Family]) -> Family:
        """Return the original's family: the tightest of `others` that suits it, if one does."""
        architecture = self.model.architecture
        same_start = Family(architecture, self.model.start)
        return same_start if same_start in others else Family(architecture)

    def needed(self, families: Mapping[Family, str], replicates: range) -> list[Reference]:
        """Return those references of each named family."""
        original, rounds = self.original, self.model.rounds
        digests = {client.version: client.digest for client in original.retained.values()}
        shared = training_values(original.settings), original.training_key, rounds, digests
        train = original.settings.train
        restarts = [
            pair
            for pair in zip_longest(train.restarts, train.restart_rates)
            if (pair[0] or 0) < rounds
        ]
        key = _TRAINING, *shared, model_sources(original.settings), *restarts

        def folder(family: Family, replicate: int) -> Path:
            network: list[object] = [family.architecture.key, family.start]
            if family.architecture.features:
                network.append(ridge_options(original.settings).model_dump())
            if family.method:
                method, settings = registry.find(family.method), self.training_of(family)[1]
                network += [family.method, family.values, input_sources(method, settings)]
            return original.run.store.path("references", *key, *network, replicate)

        return [
            Reference(name, n, family, rounds, folder(family, n), bool(original.training_key))
            for family, name in families.items()
            for n in replicates
        ]


def began_alike(model: Model, original: Model) -> bool:
    """Return whether both models still show the random weights that the original began from.

    A method may replace or negate any layer, so each one of each network must correlate with those.
    """
    if original.start is None or model.architecture != original.architecture:
        return False
    first, other = (initial_weights(model.architecture, original.start + n) for n in (0, 1))
    drawn = {
        name: value.flatten()
        for name, value in first.items()
        if value.dim() > 1 and value.numel() >= _LEAST_WEIGHTS and not value.equal(other[name])
    }
    return bool(drawn) and all(
        torch.corrcoef(torch.stack([value, weights[name].cpu().flatten()]).double())[0, 1]
        > max(_LEAST_CORRELATION, _DEVIATIONS / len(value) ** 0.5)
        for weights in (*original.networks.values(), *model.networks.values())
        for name, value in drawn.items()
    )
