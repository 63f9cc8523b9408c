"""The types of message, each with what it discloses."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from fu_flower.federation.protocol.payloads import (
    Centroids,
    Cluster,
    Describe,
    Distil,
    Erase,
    Erased,
    Evaluate,
    Fisher,
    Instruction,
    MetricsReply,
    ModelInstruction,
    Profiles,
    RemoteTask,
    Reply,
    Roster,
    Scores,
    Train,
    Update,
)

Q = TypeVar("Q", bound=Instruction)
A = TypeVar("A", bound=Reply)


@dataclass(frozen=True)
class MessageSpec(Generic[Q, A]):
    """A type of message: Flower's name for it, its two payloads, and what it gives away."""

    name: str
    instruction: type[Q]
    answer: type[A]
    discloses: str


_UPDATE = (
    "To the server: the sum of the node's updates, and each client's loss and validation accuracy."
)

ROSTER = MessageSpec(
    "query.roster",
    Instruction,
    Roster,
    "To the server: the node's client ids, and whether it has a GPU.",
)
DESCRIBE = MessageSpec(
    "query.describe",
    Describe,
    Profiles,
    "To the server: class and domain names, image shape, and the size and a hash of the training "
    "split; for a conditioned model also the label counts.",
)
TRAIN_FEDAVG = MessageSpec("train.fedavg", Train, Update, _UPDATE)
TRAIN_ZEROFU = MessageSpec("train.zerofu", Train, Update, _UPDATE)
_BY_LEAVER = "To the server: the leaver's update, loss and validation accuracy."
TRAIN_FEDQUIT = MessageSpec("train.fedquit", Train, Update, _BY_LEAVER)
TRAIN_FEDOSD = MessageSpec("train.fedosd", Train, Update, _BY_LEAVER)
TRAIN_PGA = MessageSpec(
    "train.pga", Train, Update, f"To the leaver: the leavers' last model. {_BY_LEAVER}"
)
TRAIN_MODE = MessageSpec(
    "train.mode", Train, Update, f"To the leaver: a model of the retained clients. {_BY_LEAVER}"
)
TRAIN_EWC_SGA = MessageSpec(
    "train.ewc_sga", Train, Update, f"To the leaver: a mean Fisher diagonal. {_BY_LEAVER}"
)
TRAIN_CUSTOM = MessageSpec(
    "train.custom", Train, Update, "Whatever the other package's handler sends."
)
FISHER = MessageSpec("query.fisher", Fisher, Reply, "To the server: the mean of squared gradients.")
SCORE = MessageSpec(
    "evaluate.score", ModelInstruction, Scores, "To the server: validation accuracy."
)
_SHARED = "With `share-scores`, also its label counts, and the features and labels of some samples."
EVALUATE_MEMBER = MessageSpec(
    "evaluate.member",
    Evaluate,
    MetricsReply,
    "To a retained client: the audited models, and some generated images. To the server: means and "
    f"covariances of its scores, by domain. {_SHARED}",
)
EVALUATE_LEAVER = MessageSpec(
    "evaluate.leaver",
    Evaluate,
    MetricsReply,
    "To the leaver: the audited models and, if they are conditioned, the retained clients' label "
    "distributions without ids. To the server: means and covariances of its scores, and ROC "
    f"curves. {_SHARED}",
)
DISTIL = MessageSpec(
    "train.zerofu_student",
    Distil,
    Reply,
    "To a retained client: the leaver's label counts. To the server: a student made without data.",
)
STYLES = MessageSpec(
    "query.styles",
    Cluster,
    Centroids,
    "To the server: a few mean styles, each of `fedsycle.min-cluster` images or more.",
)
ERASE = MessageSpec(
    "query.erase", Erase, Erased, "To every site: who has left. To the server: a count of files."
)
REMOTE_TASK = MessageSpec(
    "train.errand",
    RemoteTask,
    Reply,
    "Nothing: it is for a simulation's workers, and a site refuses it.",
)
