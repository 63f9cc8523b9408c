"""Sending one instruction to many clients, and accounting for each of them."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Self

from flwr.app import Message
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.federation.directory import Directory
from fu_flower.federation.protocol import InstructionT, MessageSpec, ReplyT
from fu_flower.federation.transport import build_messages, read_reply, stream_replies
from fu_flower.settings import Settings
from fu_flower.store import lineage
from fu_flower.store.contacts import Contacts, update_contacts
from fu_flower.store.exclusions import Exclusions
from fu_flower.store.folder import RunFolder
from fu_flower.store.id_key import checked_key, root_of
from fu_flower.store.records import RunRecord, now
from fu_flower.store.sources import holder_of
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.names import sort_names


@dataclass
class Outcome(Generic[ReplyT]):
    """The replies to one instruction, each with the clients that it is for.

    `failures` says why each other client has no reply.
    """

    replies: list[tuple[list[str], ReplyT]] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    bad_input: bool = False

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

    `recipients` holds each message's node, and the clients there that it is for.
    """

    spec: MessageSpec[InstructionT, ReplyT]
    clients: list[str]
    recipients: list[tuple[int, list[str]]]
    messages: list[Message]

    def match(self, replies: Iterable[Message]) -> Iterator[tuple[int, Message | None]]:
        """Yield each reply with its message's position, and then None for each that got none."""
        awaited = {(node, str(n)): n for n, (node, _) in enumerate(self.recipients)}
        for reply in replies:
            if (key := (reply.metadata.src_node_id, reply.metadata.group_id)) in awaited:
                yield awaited.pop(key), reply
        yield from ((number, None) for number in awaited.values())


class ClientRouter:
    """Sends instructions for clients to the nodes that host them.

    `record` is the run's, if it exists yet. `traffic` counts the bytes of tensors, both ways, as
    if each client were a site of its own. Given the run's `folder`, every instruction says what the
    record's requests exclude. `withheld` has the disclosures that each site last said it refuses.
    """

    def __init__(
        self, settings: Settings, record: RunRecord | None = None, folder: Path | None = None
    ) -> None:
        self.record = record
        self._is_remote, self._exclusions = settings.is_remote, None
        if folder and (key := checked_key(folder, record.id_key_id if record else None)):
            self._exclusions = Exclusions(key=key.secret, folder=str(root_of(folder)))
        self.directory = Directory(settings, [c.id for c in record.clients] if record else [])
        self.traffic = 0
        self.withheld: dict[str, list[str]] = {}
        self._folder = root_of(folder) if folder and settings.is_remote else None
        self._deadline = settings.train.deadline
        self._allowed: Collection[str] | None = None

    @classmethod
    def of(cls, run: RunFolder, settings: Settings) -> Self:
        """Return the router of a run. A method's own original has the requests of its run."""
        is_own = run.record.supposed or root_of(run.path) == run.path
        return cls(settings, (run if is_own else run.open(root_of(run.path))).record, run.path)

    @property
    def exclusions(self) -> Exclusions | None:
        """What the nodes must leave out, by the record as it is now."""
        if self._exclusions and self.record:
            return self._exclusions.under(self.record)
        return self._exclusions

    def under(self, record: RunRecord) -> Self:
        """Return a router to the same nodes, for another record of the run."""
        other = copy.copy(self)
        other.record = record
        return other

    def restricted_to(self, clients: Collection[str]) -> Self:
        """Return a router that refuses to address any other client, and counts its own traffic."""
        restricted = copy.copy(self)
        restricted._allowed, restricted.traffic = clients, 0
        return restricted

    def ask(
        self,
        grid: Grid,
        spec: MessageSpec[InstructionT, ReplyT],
        instruction: InstructionT | Callable[[list[str]], InstructionT],
        work: Mapping[str, float],
    ) -> Outcome[ReplyT]:
        """Send `instruction` to the clients in `work`, and wait for their replies."""
        dispatch = self.dispatch(grid, spec, instruction, work)
        patience = self.directory.patience
        replies = stream_replies(grid, dispatch.messages, self._deadline, patience=patience)
        return self.collect(dispatch, replies)

    def dispatch(
        self,
        grid: Grid,
        spec: MessageSpec[InstructionT, ReplyT],
        instruction: InstructionT | Callable[[list[str]], InstructionT],
        work: Mapping[str, float],
        at_most: int | None = None,
    ) -> Dispatch[InstructionT, ReplyT]:
        """Build one message for each node, or one for each `at_most` of its clients.

        `instruction` may be a function of a message's clients. `work` maps each client to its
        cost: the costliest goes first, to its least busy host.
        """
        if self._allowed is not None and (others := [c for c in work if c not in self._allowed]):
            raise RunFailed(
                f"The method asks client {', '.join(others)}, which its `needs` do not declare."
            )
        lineage.note_clients(self.record.sources(work) if self.record else work)
        size, by_node = at_most or max(1, len(work)), self._balance(grid, work)
        recipients = [
            (node, clients[first : first + size])
            for first in range(0, len(work), size)
            for node, clients in by_node.items()
            if first < len(clients)
        ]
        input_spec, addressed = self.record.input_spec if self.record else None, []
        exclusions = self.exclusions
        for node, clients in recipients:
            own = instruction(clients) if callable(instruction) else instruction
            own = own.model_copy(update={"clients": clients, "input_spec": input_spec})
            own.exclusions = exclusions
            if exclusions and self._is_remote:
                own.exclusions = exclusions.for_site(holder_of(clients[0]))
            self.traffic += len(clients) * (_size(own.tensors) + _size(own.extras))
            addressed.append((own, node))
        messages = build_messages(spec, addressed, self._deadline)
        return Dispatch(spec, list(work), recipients, messages)

    def collect(
        self,
        dispatch: Dispatch[InstructionT, ReplyT],
        messages: Iterable[Message],
        on_reply: Callable[[list[str], ReplyT], None] | None = None,
    ) -> Outcome[ReplyT]:
        """Read the replies to `dispatch`, and return a reply or a failure for each of its clients.

        `on_reply` gets each reply as it comes. Its tensors are then dropped, to save memory.
        """
        outcome: Outcome[ReplyT] = Outcome()
        causes = dict.fromkeys(dispatch.clients, "its node is not connected")
        replies: dict[int, tuple[list[str], ReplyT]] = {}
        heard: Contacts = {holder_of(client): {} for client in dispatch.clients}
        for number, message in dispatch.match(messages):
            node, clients = dispatch.recipients[number]
            contact = heard[site := holder_of(clients[0])]
            contact["node"] = str(node)
            try:
                reply = read_reply(dispatch.spec, message)
            except RunFailed as error:
                if self.directory.is_simulated(node):
                    # Flower does not replace a dead actor, so every later round would fail too.
                    raise RunFailed(
                        f"The simulated node of client {', '.join(clients)} failed: {error}. "
                        "Repeat the command to resume."
                    ) from error
                causes |= dict.fromkeys(clients, str(error))
                continue
            self.withheld[site] = reply.withholds
            contact |= {"last_seen": now(), "version": reply.version, "withholds": reply.withholds}
            causes |= {c: reply.failures[c] for c in clients if c in reply.failures}
            copies = len(clients) if "sum" in reply.tensors else 1
            self.traffic += copies * _size(reply.tensors) + _size(reply.extras)
            outcome.bad_input |= reply.bad_input
            if succeeded := [client for client in clients if client not in reply.failures]:
                replies[number] = succeeded, reply
                if on_reply:
                    on_reply(succeeded, reply)
                    reply.tensors, reply.extras = {}, {}
        outcome.replies = [replies[number] for number in sorted(replies)]
        served = {client for clients, _ in outcome.replies for client in clients}
        outcome.failures = {c: causes[c] for c in dispatch.clients if c not in served}
        if self._folder and heard:
            for client, cause in outcome.failures.items():
                heard[holder_of(client)] |= {"error": cause, "error_time": now()}
            update_contacts(self._folder, heard)
        return outcome

    def _balance(self, grid: Grid, work: Mapping[str, float]) -> dict[int, list[str]]:
        hosts = self.directory.hosts(grid)
        by_node: dict[int, list[str]] = {}
        load: dict[int, float] = {}
        for client in sorted(work, key=lambda client: -work[client]):
            if nodes := hosts.get(holder_of(client)):
                node = min(nodes, key=lambda node: load.get(node, 0.0))
                load[node] = load.get(node, 0.0) + work[client]
                by_node.setdefault(node, []).append(client)
        return by_node


def _size(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
