"""What the messages hold.

A payload travels as one JSON text and one array, which holds all its tensors as safetensors.
What goes beside a model, such as single clients' updates, is in a second array, and a
reply's terms of a sum over clients are in a third.
"""

from collections.abc import Callable
from typing import Any, Literal, Self

import safetensors.torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
from torch import Tensor

from fu_flower.federation.masks import MaskKey
from fu_flower.models.architecture import Architecture, InputSpec
from fu_flower.requests.request import Exclusions
from fu_flower.requests.targets import Targets
from fu_flower.requests.versions import ErasedData
from fu_flower.settings import Settings
from fu_flower.stats.estimate import Estimate
from fu_flower.store.confirmations import Confirmation
from fu_flower.tasks import InputShape
from fu_flower.utils.errors import RunFailed

VERSION = 4
_ARRAYS = dict.fromkeys(("tensors", "extras", "sums")).keys()
_SUBKEYS_RECORD = "canaries"
"""The record of a `Train` message that holds the subkeys of its clients' canaries."""


class Payload(BaseModel):
    """The content of a message."""

    model_config = ConfigDict(arbitrary_types_allowed=True, ser_json_bytes="base64")

    tensors: dict[str, Tensor] = Field(default={}, exclude=True)
    extras: dict[str, Tensor] = Field(default={}, exclude=True)

    def pack(self) -> RecordDict:
        """Return the form that Flower sends."""
        content = RecordDict(
            {"fu": ConfigRecord({"version": VERSION, "json": self.model_dump_json()})}
        )
        for name in _ARRAYS:
            if tensors := getattr(self, name, None):
                data = safetensors.torch.save({k: v.contiguous().cpu() for k, v in tensors.items()})
                flat = Array(dtype="uint8", shape=(len(data),), stype="safetensors", data=data)
                content[name] = ArrayRecord({"flat": flat})
        return content

    def has_tensors_of(self, other: "Payload") -> bool:
        """Whether both hold the very same tensors, so that one packing serves both."""
        pairs = (self.tensors, other.tensors), (self.extras, other.extras)
        return all(a.keys() == b.keys() and all(a[k] is b[k] for k in a) for a, b in pairs)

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
        for name in _ARRAYS & content.array_records.keys() & cls.model_fields.keys():
            setattr(payload, name, safetensors.torch.load(content.array_records[name]["flat"].data))
        return payload


Group = Literal["tensors", "extras"]


class BaseReference(BaseModel):
    """Stands for frozen tensors with that `hash`, whose names in `group` begin with `prefix`."""

    group: Group
    prefix: str
    hash: str = Field(pattern="^[0-9a-f]{64}$")


class Instruction(Payload):
    """What the server asks of a node, for the `clients` that it hosts.

    Its `bases` are left out while it travels. A handler finds them in place. `tracked` has the
    hash of the training split of each of the clients that must have a ledger.
    """

    settings: Settings
    clients: list[str] = []
    input_spec: InputSpec | None = None
    exclusions: Exclusions | None = None
    tracked: dict[str, str] = {}
    bases: list[BaseReference] = []

    def networks(self) -> list[tuple[Group, str, Architecture]]:
        """Return where whole state dicts may lie: the group, the names' prefix, and the network."""
        return []

    def in_common(self) -> str:
        """Return what must be the same for all sites of a masked sum, beside the tensors."""
        return self.model_dump_json(exclude={"clients", "exclusions", "tracked"})

    def subject(self) -> object:
        """Return the JSON values that tell one sum over a model from another of its type."""
        return None


class Reply(Payload):
    """A node's reply. `failures` says why a client has no part in it.

    `sums` are its clients' terms of a sum, in whole numbers, which the server only adds up. A node
    that `lacks` a base, or the key for ids, names that and does nothing. A site adds its
    `version` of fu-flower, and the keys of the disclosures that it `withholds`.

    A site gives no masked sum if its key for that `is_stale`, or if it has `answered_for` others.
    """

    sums: dict[str, Tensor] = Field(default={}, exclude=True)
    lacks: list[str] = []
    failures: dict[str, str] = {}
    bad_input: bool = False
    has_crashed: bool = False
    warnings: list[str] = []
    version: str | None = None
    withholds: list[str] = []
    is_stale: bool = False
    answered_for: list[str] = []


class Keys(Reply):
    """A site's `key` for masks, unless it uses none, and its approved `peers`' signing keys."""

    key: MaskKey | None = None
    peers: dict[str, str] = {}


class Roster(Reply):
    """The clients that a node hosts. Each of a simulation's `simulated_nodes` hosts them all.

    On Ray, `workers` actors serve those nodes.
    """

    clients: list[str] = []
    simulated_nodes: int = 0
    has_gpu: bool = False
    workers: int | None = None


class Describe(Instruction):
    """Asks for each client's profile.

    A node without a ledger begins one. A simulated node does so only if its clients' training
    splits still have the `digests` that the run recorded. `afresh` asks only for the classes and
    the shape that a first reading of the remaining data gives. Data that is dealt out has none.
    `classes_only` asks only for the classes of which a client has a sample, in any split. A site
    that withholds its label counts refuses `with_labels`, unless they are only `wished_for`.
    """

    with_labels: bool
    wished_for: bool = False
    afresh: bool = False
    classes_only: bool = False
    digests: dict[str, str] = {}


class LedgerCounts(BaseModel):
    """How many `samples` a ledger lists, and how many of those are `trained` on, and `missing`.

    More are `held_out` for their likeness to erased data. Of a part's, `tested` are test samples.
    Open tickets have `paused` some.
    """

    samples: NonNegativeInt
    trained: NonNegativeInt
    tested: NonNegativeInt = 0
    missing: NonNegativeInt
    held_out: NonNegativeInt = 0
    paused: NonNegativeInt = 0


class Profile(InputShape):
    """What the server learns of a client's training data.

    Attributes:
        account: Sentences on what it uses and leaves out, which name no file and no row.
        kinds: Whether each column of a table holds `numbers`, `categories` or `ids`.
        normalisation: The mean and std under which the network gets what its data set gives.
    """

    examples: NonNegativeInt
    digest: str
    classes: list[str]
    domains: list[str] = Field(default=[])
    labels: dict[str, int] | None = None
    ledger: LedgerCounts | None = None
    account: list[str] = Field(default=[])
    kinds: dict[str, str] = Field(default={})
    normalisation: tuple[float, float] | None = None


class Profiles(Reply):
    """Each client's profile. A simulated node lists all that it has `hosted`.

    These answer `afresh`:

    Attributes:
        has_moved: Whether the remaining samples alone would be chosen or split in another way.
        is_read_alike: Whether they would get the same labels and kind of sample.
    """

    profiles: dict[str, Profile] = {}
    hosted: list[str] = []
    has_moved: bool = False
    is_read_alike: bool = True


class Search(BaseModel):
    """Names `targets` to look for, and `files` by the hashes of their bytes."""

    targets: Targets = Targets()
    files: list[str] = []

    def is_for(self, client: str) -> bool:
        """Return whether `client` is to look."""
        return client in self.targets.clients or not self.targets.clients


class Resolve(Instruction):
    """Asks each client what it holds of each of the `searches`.

    `digests` are as in `Describe`. With `held_out_only`, it looks among its held-out samples.
    """

    searches: dict[str, Search]
    held_out_only: bool = False
    digests: dict[str, str] = {}


class Held(BaseModel):
    """The targets that a client holds or has held, as keyed hashes.

    An id keeps the hash of its look-alikes only if the client has it in another spelling.

    Attributes:
        samples: For each id that was asked for, those under which its ledger lists the samples.
        missing: The samples that have vanished, if those were asked for.
        files: The hashes of the bytes of each of those samples and the groups', if they are files.
        copies: The samples that have the bytes of a file that was asked for.
        erased: For each id whose data is erased there, the numbers of the requests that did it.
        doubt: Why the client cannot tell what is meant. All else is then empty.
    """

    groups: list[str] = []
    samples: dict[str, list[str]] = {}
    classes: list[str] = []
    missing: list[str] = []
    files: dict[str, list[str]] = {}
    copies: list[str] = []
    erased: dict[str, list[int]] = {}
    doubt: str = ""


class Resolved(Reply):
    """What each client holds of each search that found anything, and if it knows any group."""

    by_client: dict[str, dict[str, Held]] = {}
    has_groups: bool = False


class ModelInstruction(Instruction):
    """An instruction about the network whose weights are in `tensors`."""

    architecture: Architecture

    def networks(self) -> list[tuple[Group, str, Architecture]]:
        return [("tensors", "", self.architecture), ("extras", "", self.architecture)]


class Train(ModelInstruction):
    """Asks for one round of local training.

    Attributes:
        seed: The round's seed. Derive a client's own from it and the client's id.
        lr: The learning rate of this round.
        epochs: The number of local epochs.
        client_weights: Each client's weight in the round's average. Under masks, every site's.
        return_models: Whether each client's own trained weights are wanted beside their sum.
        handler: The `module:function` that trains. By default clients train as usual.
        config: Values for the handler. Its tensors are in `extras`.
        canary_subkeys: The subkey of each client's canaries. With a `handler` it is empty.
    """

    seed: int
    lr: float
    epochs: int
    client_weights: dict[str, float]
    return_models: bool = False
    handler: str | None = None
    config: dict[str, Any] = {}
    canary_subkeys: dict[str, bytes] = Field(default={}, exclude=True, repr=False)

    def subject(self) -> object:
        return self.handler, self.seed

    @classmethod
    def with_subkeys(cls, content: RecordDict, subkey: Callable[[str], bytes]) -> RecordDict:
        """Return packed content with each client's `subkey`, unless a method's handler trains."""
        instruction = cls.unpack(RecordDict(dict(content.config_records)))
        subkeys = ConfigRecord({client: subkey(client) for client in instruction.clients})
        return content if instruction.handler else RecordDict({**content, _SUBKEYS_RECORD: subkeys})

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        """Read what `pack` made, and the subkeys that were added to it as it was sent."""
        instruction = super().unpack(content)
        subkeys = content.config_records.get(_SUBKEYS_RECORD, ConfigRecord())
        instruction.canary_subkeys = {
            c: key for c, key in subkeys.items() if isinstance(key, bytes)
        }
        return instruction


class Query(ModelInstruction):
    """Asks for something of a method's own that is not training.

    Attributes:
        handler: The `module:function` that takes the node and this query, and returns the reply.
        seed: The query's seed. Derive a client's own from it and the client's id.
        config: Values for the handler.
    """

    handler: str
    seed: int
    config: dict[str, Any] = {}

    def subject(self) -> object:
        return self.handler


class QueryReply(Reply):
    """The reply to a `Query`: tensors in `tensors`, and JSON in `values`."""

    values: dict[str, Any] = {}


class Update(Reply):
    """The reply to `Train`. Its `sums` are over the clients that have not failed.

    They are the weighted `update` and `loss`, and `validation`: how many samples the model that
    they received got right, and of how many.
    """


class Network(BaseModel):
    """The weights in `tensors` whose names begin with `key`. A student has an `owner`.

    The leaver also scores it under each of `conditions`, and with the last layer under `refitted`.
    """

    key: str
    owner: str | None = None
    conditions: list[list[float]] = []
    refitted: str | None = None


class Candidate(BaseModel):
    """A model under audit. `references` are the positions of those that it is judged against."""

    architecture: Architecture
    networks: list[Network]
    references: list[int]
    relearned: Network | None = None
    takes_old_head: bool = False
    generated: str | None = None


class Evaluate(Instruction):
    """Asks for an audit's figures, and for the features of `features` samples of each kind.

    The first candidate is the original. `generated` keys a candidate's images in `tensors`.
    The clients in `refitting` also fit a last layer for each candidate, which has that weight in
    their mean.
    """

    candidates: list[Candidate]
    features: int
    refitting: dict[str, float] = {}

    def networks(self) -> list[tuple[Group, str, Architecture]]:
        return [
            ("tensors", network.key, candidate.architecture)
            for candidate in self.candidates
            for network in filter(None, [*candidate.networks, candidate.relearned])
        ]


class ClientSummary(BaseModel):
    """What an audit learns of one client: the candidates' `accuracy`, and its count of `labels`."""

    accuracy: Estimate | None = None
    labels: list[int] | None = None


class MetricsReply(Reply):
    """The clients' metrics, as `sums`. Shared features are in `tensors`, by a client's position."""

    by_client: dict[str, ClientSummary] = {}


class Erase(Instruction):
    """Asks clients to erase what they keep of the `erased` data, apart from the current model.

    `leavers` have left with all their data. A real site signs that it has done so for `erasures`.
    """

    erasures: dict[str, str] = {}
    erased: ErasedData
    leavers: list[str]
    current_hash: str


class Erased(Reply):
    """How many files and folders each client erased.

    A real site that leaves also gives the keyed hashes of its samples, if those are `files`.
    """

    erased: dict[str, int] = {}
    files: list[str] = []
    confirmation: Confirmation | None = None


class RemoteTask(Instruction):
    """Independent work for a simulation's worker, as a pickled function in `tensors`.

    The worker does it only if it sees the file `token`, and so shares the server's folder.
    """

    token: str
