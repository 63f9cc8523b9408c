"""ZeroFU (IJCAI 2025): the server's side. Algorithm 2 itself is `fu_flower.zerofu.distillation`."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.clients import zerofu
from fu_flower.engine import Weights, threads
from fu_flower.engine.weights import ungroup
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models import initial_weights
from fu_flower.settings import Settings
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.store.statistics import ClientStatistics, class_moments
from fu_flower.strategies.context import Stage
from fu_flower.strategies.method import CLIENTS_AND_CLASSES, Fallback, Method, Need
from fu_flower.strategies.training.algorithms import make_trainer
from fu_flower.strategies.training.stand_ins import StandIns, rehearse
from fu_flower.tasks import task_of
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log
from fu_flower.zerofu.distillation import distil
from fu_flower.zerofu.distillation.rehearsal import Rehearsal
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.moments import LEAST_SAMPLES, AllFeatures, Moments, has_own_features
from fu_flower.zerofu.options import ZeroFUOptions


class ZeroFU(Method):
    """Distil the model into a new student on generated images, without any client's data."""

    name = "zerofu"
    needs = frozenset({Need.CONDITIONED_MODEL})
    scopes = CLIENTS_AND_CLASSES
    citation = (
        "Wu et al., Zero-shot Federated Unlearning via Transforming from Data-Dependent to "
        "Personalized Model-Centric, IJCAI 2025"
    )
    tasks = frozenset({"image", "video", "table", "text"})
    discloses = (
        "To the server, after training and only with `share-moments`: the mean and spread of fixed "
        "features of each class of five images or more. With `zerofu.student=per-client`, to a "
        "retained client: the leaver's label counts, and to the server: a student made without "
        "data."
    )
    options: ZeroFUOptions

    @classmethod
    def asks_members(cls, settings: Settings) -> bool:
        return super().asks_members(settings) or cls.options_in(settings).student == "per-client"

    @classmethod
    def prefers(cls, settings: Settings) -> frozenset[Disclosure]:
        return frozenset([Disclosure.MOMENTS] * (cls.options_in(settings).recipe == "rehearsal"))

    @classmethod
    def check(cls, settings: Settings) -> None:
        if cls.options_in(settings).student == "per-client" and settings.forget.recovery_rounds:
            raise BadInput(
                "Recovery rounds need one model. Use zerofu.student=shared, or "
                "forget.recovery-rounds=0."
            )

    @classmethod
    def fallback(cls, run: Run, settings: Settings, leavers: Collection[str]) -> Fallback | None:
        options = cls.options_in(settings)
        reason = options.recipe == "rehearsal" and _why_no_rehearsal(run, options, leavers)
        text = f"ZeroFU uses the recipe `guided`, since {reason}."
        return Fallback({f"{cls.name}.recipe": "guided"}, text) if reason else None

    def after_training(self, grid: Grid) -> None:
        """Keep the class moments of each member that shares them, unless the run has them."""
        run, shape, stored = self.context.run, self.architecture, _moments(self.context.run)
        members = {name: run.members[name] for name in self.context.members}
        lacking = {name: c for name, c in members.items() if not stored.path(c).exists()}
        is_wanted = self.options.recipe == "rehearsal" and shape.conditioned
        if not (lacking and is_wanted and task_of(shape).name == "image"):
            return
        published = initial_weights(shape, 0) if has_own_features(shape) else {}
        handler, features = zerofu.class_moments, AllFeatures(shape, published)
        repeats = {name for name, client in lacking.items() if stored.path(client).parent.exists()}

        def config(clients: list[str]) -> dict[str, Any]:
            return {"repeats": sorted(repeats.intersection(clients))}

        outcome = self.query(grid, handler, lacking, Model(shape, published), self.seed(), config)
        for clients, reply in outcome.replies:
            for client, parts in ungroup(reply.tensors, clients).items() if reply.tensors else ():
                is_whole = parts.keys() == set(Moments._fields)
                if is_whole and Moments(**parts).is_valid(features, shape.classes):
                    stored.save(lacking[client], parts)
                else:
                    outcome.failures[client] = "its moments do not fit this run"
        if outcome.failures:
            log.warning("No class moments came from %s. `fu train` asks again.", outcome.explain())
        elif fallback := self.fallback(run, self.settings, ()):
            log.info("%s", fallback.reason)

    def forget(self, grid: Grid, original: Model) -> Model:
        counts = self.context.run.label_counts()
        retained = {client: counts[client] for client in self.context.members}
        leavers = [counts[client] for client in self.context.leavers]
        if self.options.student == "per-client":
            students = self._own_students(grid, original, retained, leavers)
            return original.replace(weights={}, students=students)
        with threads(self.settings.engine.server_threads):
            rows = torch.tensor(list(retained.values())), torch.tensor(leavers)
            return self._shared_student(original, *rows)

    def _shared_student(self, original: Model, retained: Tensor, leavers: Tensor) -> Model:
        options, context, hardware = self.options, self.context, self.hardware()
        given = original.architecture, original.weights, retained, leavers
        if options.recipe != "rehearsal" or self.fallback(
            context.run, self.settings, context.leavers
        ):
            return original.replace(weights=distil(*given, options, hardware, self.seed()))
        # The first weights owe nothing to any client, and bring the student nearest retraining.
        start = Stage("train").weights_seed(self.settings.seed)
        trainer = make_trainer(replace(context, stage=replace(context.stage, start=start)))
        first = trainer.fresh(original.architecture)
        moments = [_load_moments(context.run, client) for client in context.members]
        models = TeacherStudent(*given, hardware, None)
        rehearsal = Rehearsal(models, first.weights, moments, options, self.seed())
        counts, slots = (
            dict(zip(context.members, of, strict=True)) for of in (retained, rehearsal.slots)
        )
        stand_ins = StandIns(
            counts, slots, options.stand_in_samples, rehearsal.mixing, self.seed("draws")
        )
        first = first.replace(weights=first.weights | rehearsal.kept)
        rehearsed = rehearse(trainer, first, original.rounds, stand_ins, *rehearsal.training())
        return original.replace(weights=rehearsal.distil(rehearsed), start=start)

    def _own_students(
        self, grid: Grid, original: Model, retained: dict[str, list[int]], leavers: list[list[int]]
    ) -> dict[str, Weights]:
        def config(clients: list[str]) -> dict[str, Any]:
            return {"labels": {c: retained[c] for c in clients}, "leaver_labels": leavers}

        log.info("Each of the %d retained clients distils its own student", len(retained))
        outcome = self.query(
            grid, zerofu.own_student, self.context.members, original, self.seed(), config
        )
        students: dict[str, Weights] = {}
        for clients, reply in outcome.require_all():
            students |= ungroup(reply.tensors, clients)
        return {client: students[client] for client in retained}


def _moments(run: Run) -> ClientStatistics:
    return class_moments(run.store)


def _load_moments(run: Run, client: str) -> Moments | None:
    """Return a client's moments if the run has them, or raise BadInput if they are damaged."""
    if (tensors := _moments(run).load(run.members[client])).keys() == set(Moments._fields):
        return Moments(**tensors)
    if (path := _moments(run).path(run.members[client])).exists():
        raise BadInput(
            f"{path} is damaged. Delete it, and `fu train --out {run.path}` asks client {client} "
            "for its class moments again."
        )
    return None


def _why_no_rehearsal(run: Run, options: ZeroFUOptions, leavers: Collection[str]) -> str | None:
    """Return why the `rehearsal` recipe cannot serve a request, if it cannot."""
    if options.student == "per-client":
        return "a rehearsal gives one student for all clients"
    if task_of(run.record.architecture).name != "image":
        return "only still images have class moments"
    retained = [client for client in run.members.values() if client.id not in leavers]
    counts, covered = run.label_counts(), 0
    for client in (client for client in retained if _moments(run).path(client).exists()):
        row, classes = counts[client.id], _moments(run).load(client).get("classes")
        covered += sum(row) if classes is None else sum(row[n] for n in classes)  # None: damaged.
    if 2 * covered >= sum(client.examples for client in retained):
        return None
    return (
        "the run has class moments for less than half of the retained samples. A site sends them "
        f"if its node config has `share-moments = true`, for classes of {LEAST_SAMPLES} samples or "
        "more. To ask again: `fu train --out RUN train.prepare-for=zerofu zerofu.recipe=rehearsal`"
    )
