"""An unlearning method in one file: the leaver trains on random labels, and the others train on."""

import torch
from flwr.serverapp import Grid
from pydantic import Field

from fu_flower import ClientConfig, Method, Need
from fu_flower.clients.node import Node
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import cross_entropy
from fu_flower.settings import Options
from fu_flower.store.model import Model
from fu_flower.utils.hashing import derive_seed


class RandomLabelsOptions(Options):
    """Given as `random-labels.lr=0.01` and `random-labels.recovery-rounds=5`."""

    lr: float = Field(default=0.005, gt=0)
    recovery_rounds: int = Field(default=3, ge=0)


def relabel(node: Node, instruction: Train) -> Update:
    """This runs at the leaver's site."""

    def labels(client: str, samples: Batch) -> Batch:
        random = torch.Generator().manual_seed(derive_seed(instruction.seed, client, "labels"))
        classes = instruction.architecture.classes
        return {"label": torch.randint(classes, samples["label"].shape, generator=random)}

    return train_locally(node, instruction, cross_entropy, columns=labels)


class RandomLabels(Method):
    """The leaver trains on random labels, and the others train on."""

    name = "random-labels"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    options: RandomLabelsOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        confused = self.at_leavers(grid, original, ClientConfig(relabel, lr=self.options.lr))
        return self.recover(grid, confused, self.options.recovery_rounds)
