"""Closed-form training: one sum over the clients, and one solve."""

import time
from dataclasses import asdict
from typing import Any

import torch
from flwr.app import MetricRecord
from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from fu_flower.clients import ridge
from fu_flower.engine.weights import Weights, hash_of, strip_prefix
from fu_flower.federation import Outcome
from fu_flower.federation.protocol import QueryReply
from fu_flower.models.extension import is_personalised
from fu_flower.ridge import calibration
from fu_flower.ridge.options import ridge_options
from fu_flower.ridge.sums import zeros
from fu_flower.store.checkpoints import is_intact, read_card
from fu_flower.store.layout import HAS_HEAD
from fu_flower.store.model import Model
from fu_flower.strategies.context import Handler
from fu_flower.strategies.training.fedavg import FedAvg
from fu_flower.strategies.training.loop import AfterRound, RoundFunction, RoundResult
from fu_flower.strategies.training.scaling import with_members_scaling
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import private_file
from fu_flower.utils.hashing import fingerprint

_NEVER = -100.0
"""The bias of a class without samples."""
_HEAD = ("head.weight", "head.bias", "prior")


class ClosedForm(FedAvg):
    """Solves for the head of a network of fixed features. A round is the whole training.

    Its result owes nothing to the model that it is given, but for the features.
    """

    def train(
        self,
        grid: Grid,
        model: Model,
        until: int,
        after_round: AfterRound | None = None,
        run_round: RoundFunction | None = None,
    ) -> Model:
        """Run round `until` alone, since earlier ones would not change its result."""
        start = model.replace(rounds=max(model.rounds, until - 1))
        return super().train(grid, start, until, after_round, run_round)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        """Sum over all members, solve for the head, and calibrate it.

        Raises:
            RunFailed: A member did not deliver.
        """
        context, options = self.context, ridge_options(self.settings)
        began, traffic = time.perf_counter(), context.router.traffic
        blank = self._without_data(grid, model)
        total = self._total(grid, blank)
        data = self._name_of(blank, total)
        head = self._head_for(data, model) or self._solved(total)

        candidates = calibration.Candidates(options.scale, is_personalised(model.architecture))
        most = max(1, calibration.SAMPLES // len(context.members))
        config = {"candidates": asdict(candidates), "most": most}
        scored = self._ask(grid, ridge.calibrate, blank.updated(head), candidates.zeros(), config)
        scale, adaptation, accuracy = candidates.best(scored.total.totals)
        fitted = head | {"scale": torch.tensor(scale), "adaptation": torch.tensor(adaptation)}

        seconds = time.perf_counter() - began
        metrics = MetricRecord({"seconds": seconds, "bytes": context.router.traffic - traffic})
        metrics.update({} if accuracy is None else {"val_acc": accuracy})
        trained = blank.updated(fitted).replace(
            ancestry=blank.ancestry.union(context.run.record.sources(context.members)),
            rounds=server_round,
            seconds=seconds,
            solved_for=data,
        )
        context.note(trained, is_exact=True)
        examples = sum(client.examples for client in context.members.values())
        shares = {name: client.examples / examples for name, client in context.members.items()}
        return RoundResult(trained, metrics, shares, {})

    def sample(self, server_round: int) -> list[str]:
        """Return all members."""
        return list(self.context.members)

    def score(self, grid: Grid, model: Model) -> MetricRecord:
        """Return nothing more, as the round has scored its model on validation data."""
        return MetricRecord()

    def keeps_best(self) -> bool:
        return False

    def _without_data(self, grid: Grid, model: Model) -> Model:
        """Return the features of `model` with no head, under the members' scales if it has any."""
        base = model.base
        blank = {name: torch.zeros_like(value) for name, value in model.weights.items()}
        model = Model(model.architecture, blank | base, self.context.run.inherited)
        return with_members_scaling(self.context, grid, model)

    def _total(self, grid: Grid, model: Model) -> Weights:
        """Return the members' total. It is never stored, as its change gives the erased data."""
        start = zeros(*model.weights["head.weight"].T.shape)
        return self._ask(grid, ridge.sums, model, start, {}).total.totals

    def _ask(
        self, grid: Grid, handler: Handler, model: Model, start: Weights, values: dict[str, Any]
    ) -> Outcome[QueryReply]:
        """Return every member's reply, and the total of their sums."""
        context, config = self.context, {"network": features_hash(model)} | values
        outcome = context.query(grid, handler, context.members, model, 0, lambda _: config, start)
        if outcome.failures:
            raise (BadInput if outcome.bad_input else RunFailed)(
                f"Closed-form training takes every member, and cannot go on without "
                f"{outcome.explain()}. Mend that and repeat the command, or forget that client."
            )
        return outcome

    def _name_of(self, model: Model, total: Weights) -> str:
        """Return a hash of all that a head depends on. Without the run's key it tests no guess."""
        options, exclusions = ridge_options(self.settings), self.context.router.exclusions
        secret = exclusions.key if exclusions else ""
        return fingerprint(
            secret, features_hash(model), hash_of(total), options.penalty, options.noise
        )

    def _head_for(self, data: str, given: Model) -> Weights | None:
        """Return the head that the run has for this data, so that no second draw can be averaged.

        A reference must not be the model that it checks, so it never gets that one's.
        """
        path = self.context.run.model_path()
        is_current = path and is_intact(path) and read_card(path).solved_for == data
        if path and is_current and self.context.stage.name != "reference":
            given = Model.load(path)
        return {name: given.weights[name] for name in _HEAD} if given.solved_for == data else None

    def _solved(self, total: Weights) -> Weights:
        """Return the ridge regression's head. Each after the run's first has secret noise."""
        from fu_flower.ridge import solve  # Late, as it brings in SciPy.

        options, run = ridge_options(self.settings), self.context.run
        is_first = not (run.model_path() and (run.path / HAS_HEAD).exists())
        private_file(run.path / HAS_HEAD)
        with threadpool_limits(self.settings.engine.server_threads):
            fit = solve.fit(solve.Moments.of(total), options.penalty)
            noise = fit.default_noise if options.noise is None else options.noise
            weight = fit.head(0 if is_first else noise)
        prior = torch.from_numpy(fit.prior(is_noisy=bool(noise) and not is_first)).float()
        return {
            "head.weight": torch.from_numpy(weight.T).float().contiguous(),
            "head.bias": torch.where(prior > 0, 0, _NEVER),
            "prior": prior,
        }


def features_hash(model: Model) -> str:
    """Return a hash of all that a sample's features depend on. The classes are no part of that."""
    network = model.architecture.key | {"classes": None}
    return fingerprint(network, hash_of(model.base | strip_prefix(model.weights, "scaling.")))
