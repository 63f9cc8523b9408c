"""The types of message, each with what it discloses."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.protocol.evaluation import Count, Counts
from fu_flower.federation.protocol.payloads import (
    Describe,
    Erase,
    Erased,
    Evaluate,
    Instruction,
    Keys,
    MetricsReply,
    ModelInstruction,
    Profiles,
    Query,
    QueryReply,
    RemoteTask,
    Reply,
    Resolve,
    Resolved,
    Roster,
    Train,
    Update,
)

InstructionT = TypeVar("InstructionT", bound=Instruction)
ReplyT = TypeVar("ReplyT", bound=Reply)


@dataclass(frozen=True)
class MessageSpec(Generic[InstructionT, ReplyT]):
    """A type of message: Flower's name for it, its two payloads, and what it discloses.

    `sums` is what its sums disclose if they are not masked, where the type alone tells that.
    """

    name: str
    instruction: type[InstructionT]
    reply: type[ReplyT]
    discloses: str
    sums: Disclosure | None = None


ROSTER = MessageSpec(
    "query.roster",
    Instruction,
    Roster,
    "To the server: the node's client ids, and whether it has a GPU.",
)
KEYS = MessageSpec(
    "query.keys",
    Instruction,
    Keys,
    "To the server, which hands it to the other sites: a signed public key for this command's "
    "masks. To the server alone: the keys of the peers that the site has approved.",
)
DESCRIBE = MessageSpec(
    "query.describe",
    Describe,
    Profiles,
    "To the server: class and domain names, the samples' shape or columns, counts of what it "
    "leaves out, and the size and a hash of the training split; how many samples it has and "
    "misses; for a conditioned model also the label counts, with noise once it has lost people. "
    "After a purge, the classes that it still has.",
)
RESOLVE = MessageSpec(
    "query.resolve",
    Resolve,
    Resolved,
    "To a site: the keyed hashes of a request's ids and files, and its classes. To the server: "
    "which of them the site holds, the keyed hashes of those samples' bytes if they are files, and "
    "for `--missing` the keyed hashes of the samples that have vanished.",
)
TRAIN = MessageSpec(
    "train.round",
    Train,
    Update,
    "To a client that trains as usual: the subkey of its canaries, if the run has any. "
    "To the server: the sums of the node's updates, losses and validation counts. "
    "A method's own handler sends what that method declares.",
    Disclosure.UPDATES,
)
BASE = MessageSpec(
    "query.base",
    Instruction,
    Reply,
    "To a node that lacks them: a network's frozen tensors, or the run's key for ids.",
)
QUERY = MessageSpec("query.method", Query, QueryReply, "What the method declares.")
SCORE = MessageSpec(
    "evaluate.score",
    ModelInstruction,
    Reply,
    "To the server: validation accuracy.",
    Disclosure.FIGURES,
)
COUNT = MessageSpec(
    "evaluate.count",
    Count,
    Counts,
    "To the server: a split's size, and sums of its counts, also by class, and for the test split "
    "of a histogram of each class's scores. With `share-figures`, also its own accuracy, balanced "
    "accuracy, majority rate and AUROC.",
    Disclosure.FIGURES,
)
_SHARED = "With `share-scores`, also its label counts, and the features and labels of some samples."
EVALUATE_MEMBER = MessageSpec(
    "evaluate.member",
    Evaluate,
    MetricsReply,
    "To a retained client: the audited models, and some generated images. To the server: means and "
    "covariances of its scores, by domain, and for each model a last layer that it fitted to its "
    f"training data, which discloses as much as that layer's part of an update. {_SHARED}",
    Disclosure.FIGURES,
)
EVALUATE_LEAVER = MessageSpec(
    "evaluate.leaver",
    Evaluate,
    MetricsReply,
    "To the leaver: the audited models and, if they are conditioned, the retained clients' label "
    "distributions without ids. To the server: means and covariances of its scores, the distances "
    f"between the models' scores, and ROC curves. {_SHARED}",
    Disclosure.FIGURES,
)
ERASE = MessageSpec(
    "query.erase",
    Erase,
    Erased,
    "To every site: whose data is erased. To the server: a count of files, and its signature.",
)
REMOTE_TASK = MessageSpec(
    "train.remote_task",
    RemoteTask,
    Reply,
    "Nothing: it is for a simulation's workers, and a site refuses it.",
)
