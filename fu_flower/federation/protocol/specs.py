"""The types of message, each with what it discloses."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from fu_flower.federation.protocol.payloads import (
    Answer,
    Centroids,
    Cluster,
    Describe,
    Distil,
    Erase,
    Erased,
    Errand,
    Examine,
    Fisher,
    ModelQuestion,
    Profiles,
    Question,
    Roster,
    Scores,
    Sheets,
    Train,
    Update,
)

Q = TypeVar("Q", bound=Question)
A = TypeVar("A", bound=Answer)


@dataclass(frozen=True)
class Kind(Generic[Q, A]):
    """A type of message: Flower's name for it, its two payloads, and what it gives away."""

    name: str
    question: type[Q]
    answer: type[A]
    discloses: str


_UPDATE = (
    "To the server: the sum of the node's updates, and each client's loss and validation accuracy."
)

ROSTER = Kind(
    "query.roster",
    Question,
    Roster,
    "To the server: the node's client ids, and whether it has a GPU.",
)
DESCRIBE = Kind(
    "query.describe",
    Describe,
    Profiles,
    "To the server: class and domain names, image shape, and the size and a hash of the training "
    "split; for a conditioned model also the label counts.",
)
TRAIN_FEDAVG = Kind("train.fedavg", Train, Update, _UPDATE)
TRAIN_ZEROFU = Kind("train.zerofu", Train, Update, _UPDATE)
_BY_LEAVER = "To the server: the leaver's update, loss and validation accuracy."
TRAIN_FEDQUIT = Kind("train.fedquit", Train, Update, _BY_LEAVER)
TRAIN_FEDOSD = Kind("train.fedosd", Train, Update, _BY_LEAVER)
TRAIN_PGA = Kind(
    "train.pga", Train, Update, f"To the leaver: the leavers' last model. {_BY_LEAVER}"
)
TRAIN_MODE = Kind(
    "train.mode", Train, Update, f"To the leaver: a model of the retained clients. {_BY_LEAVER}"
)
TRAIN_EWC_SGA = Kind(
    "train.ewc_sga", Train, Update, f"To the leaver: a mean Fisher diagonal. {_BY_LEAVER}"
)
TRAIN_CUSTOM = Kind("train.custom", Train, Update, "Whatever the other package's handler sends.")
FISHER = Kind("query.fisher", Fisher, Answer, "To the server: the mean of squared gradients.")
SCORE = Kind("evaluate.score", ModelQuestion, Scores, "To the server: validation accuracy.")
_SHARED = "With `share-scores`, also its label counts, and the features and labels of some samples."
EXAMINE_MEMBER = Kind(
    "evaluate.member",
    Examine,
    Sheets,
    "To a retained client: the audited models, and some generated images. To the server: means and "
    f"covariances of its scores, by domain. {_SHARED}",
)
EXAMINE_LEAVER = Kind(
    "evaluate.leaver",
    Examine,
    Sheets,
    "To the leaver: the audited models and, if they are conditioned, the retained clients' label "
    "distributions without ids. To the server: means and covariances of its scores, and ROC "
    f"curves. {_SHARED}",
)
DISTIL = Kind(
    "train.zerofu_student",
    Distil,
    Answer,
    "To a retained client: the leaver's label counts. To the server: a student made without data.",
)
STYLES = Kind(
    "query.styles",
    Cluster,
    Centroids,
    "To the server: a few mean styles, each of `fedsycle.min-cluster` images or more.",
)
ERASE = Kind(
    "query.erase", Erase, Erased, "To every site: who has left. To the server: a count of files."
)
ERRAND = Kind(
    "train.errand",
    Errand,
    Answer,
    "Nothing: it is for a simulation's workers, and a site refuses it.",
)
