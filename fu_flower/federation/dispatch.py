"""The messages that carry one instruction to many clients, and what came of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic

from flwr.app import Message
from flwr.serverapp import Grid

from fu_flower.engine.sums import Sum
from fu_flower.federation.masks import Cohort
from fu_flower.federation.protocol import InstructionT, MessageSpec, ReplyT
from fu_flower.federation.transport import SharedBases
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.names import sort_names


@dataclass
class Outcome(Generic[ReplyT]):
    """The replies to one instruction, each with the clients that it is for.

    `failures` says why each other client has no reply. `total` is the sum of the replies' `sums`.
    If a masked sum was given up, every client has failed, and `faults` names those to blame.
    `has_crashed` says whether some client met an error that is neither a refusal nor a fault of
    its files.
    """

    replies: list[tuple[list[str], ReplyT]] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    bad_input: bool = False
    has_crashed: bool = False
    total: Sum = field(default_factory=Sum)
    faults: "Outcome[ReplyT] | None" = None

    @property
    def by_client(self) -> dict[str, ReplyT]:
        """The reply for each client that has one."""
        return {client: reply for clients, reply in self.replies for client in clients}

    def explain(self) -> str:
        """Return a sentence that names the clients that failed, grouped by cause."""
        by_cause: dict[str, list[str]] = {}
        for client in sort_names(self.failures):
            by_cause.setdefault(self.failures[client], []).append(client)
        return "; ".join(
            f"client{'s' * (len(clients) > 1)} {', '.join(clients)}: {cause.rstrip('.')}"
            for cause, clients in by_cause.items()
        )

    def require_all(self) -> list[tuple[list[str], ReplyT]]:
        """Return the replies, or raise if any client has none."""
        if self.failures:
            raise (BadInput if self.bad_input else RunFailed)(f"No answer from {self.explain()}.")
        return self.replies


@dataclass(frozen=True)
class Dispatch(Generic[InstructionT, ReplyT]):
    """The messages that carry one instruction to `clients`.

    Attributes:
        recipients: Each message's node, and the clients there that it is for.
        bases: The frozen tensors that the messages only name.
        settings: Those of the instruction.
        left_out: Why each of the other clients gets no message.
        cohort: The sites that mask their sums, if any do.
        needs_all: Whether a masked sum is of no use without every client.
    """

    grid: Grid
    spec: MessageSpec[InstructionT, ReplyT]
    clients: list[str]
    recipients: list[tuple[int, list[str]]]
    messages: list[Message]
    bases: SharedBases
    settings: Settings
    left_out: dict[str, str] = field(default_factory=dict)
    cohort: Cohort | None = None
    needs_all: bool = False

    def clients_of(self, message: Message) -> list[str]:
        """Return the clients that one of the messages is for."""
        return self.recipients[int(message.metadata.group_id)][1]

    def match(
        self, replies: Iterable[Message], awaited: Iterable[int]
    ) -> Iterator[tuple[int, Message | None]]:
        """Yield each reply with its message's position, and then None for each that got none."""
        positions = {(self.recipients[n][0], str(n)): n for n in awaited}
        for reply in replies:
            if (key := (reply.metadata.src_node_id, reply.metadata.group_id)) in positions:
                yield positions.pop(key), reply
        yield from ((number, None) for number in positions.values())
