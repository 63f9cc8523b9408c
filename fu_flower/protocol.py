"""The messages between the server and the nodes: their names, payloads and what they disclose.

A payload travels as one JSON text and one array, which holds all its tensors as safetensors.
"""

from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import safetensors.torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat
from torch import Tensor

from fu_flower.architecture import Architecture, Frame
from fu_flower.errors import RunFailed
from fu_flower.measures.estimate import Estimate
from fu_flower.settings import Settings
from fu_flower.style.spec import EncoderSpec

VERSION = 1


class Payload(BaseModel):
    """The content of a message."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    tensors: dict[str, Tensor] = Field(default={}, exclude=True)

    def pack(self) -> RecordDict:
        """Return the form that Flower sends."""
        content = RecordDict(
            {"fu": ConfigRecord({"version": VERSION, "json": self.model_dump_json()})}
        )
        if self.tensors:
            data = safetensors.torch.save(
                {k: v.contiguous().cpu() for k, v in self.tensors.items()}
            )
            flat = Array(dtype="uint8", shape=(len(data),), stype="safetensors", data=data)
            content["tensors"] = ArrayRecord({"flat": flat})
        return content

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        """Read and check what `pack` made."""
        header = content.config_records["fu"]
        if header["version"] != VERSION:
            raise RunFailed(
                f"A message has protocol version {header['version']!r}, and this side speaks "
                f"{VERSION}. Install the same release of fu-flower on both sides."
            )
        payload = cls.model_validate_json(str(header["json"]))
        if "tensors" in content:
            payload.tensors = safetensors.torch.load(content.array_records["tensors"]["flat"].data)
        return payload


class Question(Payload):
    """What the server asks of a node, for the `clients` that it hosts."""

    settings: Settings
    clients: list[str] = []
    frame: Frame | None = None


class Answer(Payload):
    """A node's reply. `failures` says why a client has no part in it."""

    failures: dict[str, str] = {}
    bad_input: bool = False
    warnings: list[str] = []


class Roster(Answer):
    """The clients that a node hosts. Each of a simulation's `simulated_nodes` hosts them all."""

    clients: list[str] = []
    simulated_nodes: int = 0
    has_gpu: bool = False


class Describe(Question):
    """Asks for each client's profile."""

    with_labels: bool


class Profile(BaseModel):
    """What the server learns of a client's training data."""

    examples: int = Field(ge=1)
    digest: str
    classes: list[str]
    channels: int
    image_size: int
    domains: list[str] = []
    labels: dict[str, int] | None = None


class Profiles(Answer):
    """Each client's profile."""

    profiles: dict[str, Profile] = {}


class ModelQuestion(Question):
    """A question about the network whose weights are in `tensors`."""

    architecture: Architecture


class Train(ModelQuestion):
    """One round of local training. A client's seed is derived from `seed` and its id."""

    seed: int
    lr: float
    epochs: int
    shares: dict[str, float]


class Tally(BaseModel):
    """How many of `total` samples were classified correctly."""

    correct: int = 0
    total: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(correct=self.correct + other.correct, total=self.total + other.total)

    @property
    def rate(self) -> float | None:
        """The accuracy, or None without samples."""
        return self.correct / self.total if self.total else None


class Update(Answer):
    """The weighted `sum` of the clients' changes, their losses, and how the received model did."""

    losses: dict[str, FiniteFloat] = {}
    validation: dict[str, Tally] = {}


class Scores(Answer):
    """How each client did on its validation split."""

    validation: dict[str, Tally] = {}


class Network(BaseModel):
    """The weights in `tensors` whose names begin with `key`. A student has an `owner`.

    The leaver also scores it under each of `conditions`.
    """

    key: str
    owner: str | None = None
    conditions: list[list[float]] = []


class Candidate(BaseModel):
    """A model under audit. `references` are the positions of those that it is judged against."""

    architecture: Architecture
    networks: list[Network]
    references: list[int]
    relearned: Network | None = None
    takes_old_head: bool = False
    generated: str | None = None


class Examine(Question):
    """Asks for an audit's figures, and for the features of `features` samples of each kind.

    The first candidate is the original. `generated` keys a candidate's images in `tensors`.
    """

    candidates: list[Candidate]
    features: int


class Sheet(BaseModel):
    """One client's figures, each for all candidates."""

    estimates: dict[str, Estimate] = {}
    domains: dict[str, Estimate] = {}
    roc: list[list[FiniteFloat]] = []
    labels: list[int] | None = None


class Sheets(Answer):
    """Each client's sheet. Shared features are in `tensors`, by the client's place in `sheets`."""

    sheets: dict[str, Sheet] = {}


class Distil(ModelQuestion):
    """Asks each client for a ZeroFU student of its own, given the label counts."""

    seed: int
    labels: dict[str, list[int]]
    leaver_labels: list[list[int]]


class Cluster(ModelQuestion):
    """Asks each client for the centroids of its images' styles under `encoder`."""

    encoder: EncoderSpec
    seed: int


class Centroids(Answer):
    """Each client's centroids, in `tensors` under its id, and the encoder that they are from."""

    encoder_id: str = ""


class Erase(Question):
    """Asks clients to erase what they keep of `leavers`, apart from the current model."""

    leavers: list[str]
    current_hash: str


class Erased(Answer):
    """How many files and folders each client erased."""

    erased: dict[str, int] = {}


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
