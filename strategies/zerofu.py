"""ZeroFU (IJCAI 2025): the server's side. Algorithm 2 itself is `fu_flower.zerofu.distillation`."""

from typing import Any

import torch
from flwr.serverapp import Grid

from fu_flower.engine import Weights, threads
from fu_flower.engine.weights import ungroup
from fu_flower.settings import Settings
from fu_flower.store.model import Model
from fu_flower.strategies.method import Method, Need
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log
from fu_flower.zerofu.distillation import distil
from fu_flower.zerofu.options import ZeroFUOptions


class ZeroFU(Method):
    """Distil the model into a fresh student on generated images, without any client's data."""

    name = "zerofu"
    needs = frozenset({Need.CONDITIONED_MODEL})
    citation = (
        "Wu et al., Zero-shot Federated Unlearning via Transforming from Data-Dependent to "
        "Personalized Model-Centric, IJCAI 2025"
    )
    tasks = frozenset({"image", "video"})
    discloses = (
        "With `zerofu.student=per-client`, to a retained client: the leaver's label counts. "
        "To the server: a student made without data."
    )
    options: ZeroFUOptions

    @classmethod
    def asks_members(cls, settings: Settings) -> bool:
        return super().asks_members(settings) or cls.options_in(settings).student == "per-client"

    @classmethod
    def check(cls, settings: Settings) -> None:
        if cls.options_in(settings).student == "per-client" and settings.forget.recovery_rounds:
            raise BadInput(
                "Recovery rounds need one model. Use zerofu.student=shared, or "
                "forget.recovery-rounds=0."
            )

    def forget(self, grid: Grid, original: Model) -> Model:
        counts = self.context.run.label_counts()
        retained = {client: counts[client] for client in self.context.members}
        leavers = [counts[client] for client in self.context.leavers]
        if self.options.student == "shared":
            return original.replace(weights=self._shared_student(original, retained, leavers))
        students = self._own_students(grid, original, retained, leavers)
        return original.replace(weights={}, students=students)

    def _shared_student(
        self, original: Model, retained: dict[str, list[int]], leavers: list[list[int]]
    ) -> Weights:
        with threads(self.settings.engine.server_threads):
            return distil(
                original.architecture,
                original.weights,
                torch.tensor(list(retained.values())),
                torch.tensor(leavers),
                self.options,
                self.hardware(),
                self.seed(),
            )

    def _own_students(
        self, grid: Grid, original: Model, retained: dict[str, list[int]], leavers: list[list[int]]
    ) -> dict[str, Weights]:
        def config(clients: list[str]) -> dict[str, Any]:
            return {"labels": {c: retained[c] for c in clients}, "leaver_labels": leavers}

        log.info("Each of the %d retained clients distils its own student", len(retained))
        handler = "fu_flower.clients.zerofu:own_student"
        outcome = self.query(grid, handler, self.context.members, original, self.seed(), config)
        students: dict[str, Weights] = {}
        for clients, reply in outcome.require_all():
            students |= ungroup(reply.tensors, clients)
        return {client: students[client] for client in retained}
