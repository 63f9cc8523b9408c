"""FedKDU: subtracting the leaver's updates, and mending the damage by distillation."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from flwr.serverapp import Grid
from pydantic import Field
from torch import Tensor

from fu_flower.engine import Batch, LocalTrainer, Weights, Workload, distillation_loss, infer
from fu_flower.engine.configuration import local_schedule
from fu_flower.models import Classifier, build, restore
from fu_flower.models.extension import is_personalised
from fu_flower.settings import Settings
from fu_flower.settings.options import Options, count, positive
from fu_flower.store.model import Model
from fu_flower.store.records import HistoryKind
from fu_flower.strategies.method import Method, Need
from fu_flower.tasks import task_of
from fu_flower.utils.errors import RunFailed, describe


class FedKDUOptions(Options):
    """The settings that begin with `fedkdu.`."""

    temperature: float = positive(3.0, "τ.")
    alpha: float = Field(default=0.0, ge=0, le=1, description="The weight of the true labels.")
    epochs: int = count(5, "Epochs on the server's images.")
    lr: float | None = positive(None, "Default: `train.lr`.")


@dataclass(frozen=True)
class DistillationLoss:
    """The teacher's softened outputs, and with `alpha` of the weight the true labels."""

    temperature: float
    alpha: float

    def __call__(self, network: Classifier, batch: Batch) -> Tensor:
        logits = network.logits(batch)
        soft = distillation_loss(batch["teacher"], logits, self.temperature)
        return (1 - self.alpha) * soft + self.alpha * F.cross_entropy(logits, batch["label"])


class FedKDU(Method):
    """Subtract all the leaver's updates, then distil the old model in on the server's images."""

    name = "fedkdu"
    needs = frozenset({Need.STORED_UPDATES, Need.SERVER_DATA})
    keeps = frozenset({HistoryKind.SUMS})
    replays = "linear"
    citation = (
        "Wu, Zhu and Mitra, Federated Unlearning with Knowledge Distillation, arXiv 2201.09441"
    )
    options: FedKDUOptions

    @classmethod
    def learns_at_server(cls, settings: Settings) -> bool:
        return bool(cls.options_in(settings).alpha)  # Otherwise all it learns is the original's.

    def forget(self, grid: Grid, original: Model) -> Model:
        options, train = self.options, self.settings.train
        loss = DistillationLoss(options.temperature, options.alpha)
        schedule = local_schedule(self.settings, options.epochs)
        trainer = LocalTrainer(build(self.architecture), loss, schedule, self.hardware())
        workload = Workload("server", self._teacher_outputs(original), self.seed("distil"))
        (student,) = trainer.run(
            self.subtract(original.weights), [workload], options.lr or train.lr
        )
        if student.error:
            raise RunFailed(f"Distillation failed: {describe(student.error)}") from student.error
        return original.replace(
            weights={name: value.cpu() for name, value in student.weights.items()}
        )

    def subtract(self, weights: Weights) -> Weights:
        """Take out all that the leavers' updates added to the weights."""
        sums = (self.history.contribution(client) for client in self.leavers)
        added = self.server_optimiser().rate * sum(total for total in sums if total is not None)
        return self.vectors.unflatten(weights, self.vectors.flatten(weights) - added)

    def _teacher_outputs(self, original: Model) -> Batch:
        """Return the server's samples with the old model's logits, each under a drawn condition."""
        assert self.context.server_data is not None
        samples = dict(
            zip((task_of(self.architecture).key, "label"), self.context.server_data(), strict=True)
        )
        if is_personalised(self.architecture):
            counts, random = self.context.run.label_counts(), torch.Generator()
            retained = torch.tensor([counts[client] for client in self.context.members])
            retained = retained / retained.sum(dim=1, keepdim=True)
            random.manual_seed(self.seed("conditions"))
            drawn = torch.randint(len(retained), samples["label"].shape, generator=random)
            samples["shares"] = retained[drawn]
        hardware = self.hardware()
        teacher = hardware.place(restore(self.architecture, original.weights))
        return samples | {"teacher": infer(teacher.logits, samples, hardware.device)}
