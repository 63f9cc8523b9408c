"""An unlearning method in one file: the leaver trains on random labels, and the others train on."""

import torch
from flwr.serverapp import Grid
from pydantic import Field

from fu_flower import Local, Method, Need
from fu_flower.clients.fedavg import train_locally
from fu_flower.clients.node import Node
from fu_flower.engine import Batch
from fu_flower.hashing import derive_seed
from fu_flower.models import cross_entropy
from fu_flower.protocol import Train, Update
from fu_flower.settings import Section
from fu_flower.store.model import Model


class Options(Section):
    """Given as `random-labels.lr=0.01` and `random-labels.recovery-rounds=5`."""

    lr: float = Field(default=0.005, gt=0)
    recovery_rounds: int = Field(default=3, ge=0)


def relabel(node: Node, question: Train) -> Update:
    """This runs at the leaver's site."""

    def labels(client: str, samples: Batch) -> Batch:
        random = torch.Generator().manual_seed(derive_seed(question.seed, client, "labels"))
        classes = question.architecture.classes
        return {"label": torch.randint(classes, samples["label"].shape, generator=random)}

    return train_locally(node, question, cross_entropy, columns=labels)


class RandomLabels(Method):
    """The leaver trains on random labels, and the others train on."""

    name = "random-labels"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    options: Options

    def forget(self, grid: Grid, original: Model) -> Model:
        confused = self.at_leavers(grid, original, Local(relabel, lr=self.options.lr))
        return self.recover(grid, confused, self.options.recovery_rounds)
