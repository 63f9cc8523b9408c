"""Sending one instruction to many clients, accounting for each, and adding up their replies."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Self

from flwr.app import Message
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine.sums import Sum
from fu_flower.federation.directory import Directory
from fu_flower.federation.protocol import (
    TRAIN,
    InstructionT,
    MessageSpec,
    ReplyT,
    Train,
)
from fu_flower.federation.transport import (
    SharedBases,
    build_messages,
    copy_of,
    read_reply,
    stream_replies,
    supply_messages,
)
from fu_flower.requests.request import Exclusions
from fu_flower.requests.versions import DataVersion
from fu_flower.settings import Settings
from fu_flower.store.contacts import Contacts, update_contacts
from fu_flower.store.folder import RunFolder
from fu_flower.store.keys import KeyMissing, key_of, run_key
from fu_flower.store.lineage import Lineage
from fu_flower.store.records import now
from fu_flower.store.tickets import holds
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.names import sort_names

_BASE_ATTEMPTS = 16
"""How often a node is sent a base that it lacks. On Ray each may reach another machine."""


@dataclass
class Outcome(Generic[ReplyT]):
    """The replies to one instruction, each with the clients that it is for.

    `failures` says why each other client has no reply. `total` is the sum of the replies' `sums`.
    """

    replies: list[tuple[list[str], ReplyT]] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    bad_input: bool = False
    total: Sum = field(default_factory=Sum)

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
    """

    grid: Grid
    spec: MessageSpec[InstructionT, ReplyT]
    clients: list[str]
    recipients: list[tuple[int, list[str]]]
    messages: list[Message]
    bases: SharedBases
    settings: Settings

    def match(
        self, replies: Iterable[Message], awaited: Iterable[int]
    ) -> Iterator[tuple[int, Message | None]]:
        """Yield each reply with its message's position, and then None for each that got none."""
        positions = {(self.recipients[n][0], str(n)): n for n in awaited}
        for reply in replies:
            if (key := (reply.metadata.src_node_id, reply.metadata.group_id)) in positions:
                yield positions.pop(key), reply
        yield from ((number, None) for number in positions.values())


class ClientRouter:
    """Sends instructions for clients to the nodes that host them.

    Every instruction says what the run's requests exclude, so no handler is given erased data.

    Args:
        settings: Those of the command.
        folder: The run's folder. Without one, the nodes keep no ledger.
        run: The run, if it exists yet.

    Attributes:
        traffic: The bytes of trained tensors, both ways, as if each client were a site of its own.
        withheld: The disclosures that each site last said it refuses.
    """

    def __init__(
        self, settings: Settings, folder: Path | None = None, run: RunFolder | None = None
    ) -> None:
        self.directory = Directory(settings, [c.id for c in run.record.clients] if run else [])
        self.traffic = 0
        self.withheld: dict[str, list[str]] = {}
        self._settings, self._folder, self._run = settings, folder, run
        needed = run.id_key_id if run else None
        self._key_id, self._key = run_key(folder, needed) if folder else ("", None)
        self._allowed: Collection[str] | None = None
        self._lineage = Lineage()

    @property
    def exclusions(self) -> Exclusions | None:
        """What the nodes must leave out, by the run's record and tickets as they are now."""
        if not self._key_id:
            return None
        secret, folder = self._key.secret if self._key else "", str(self._folder)
        if self._run:
            record, paused = self._run.record, holds(self._run.path, self._run.record)
            return record.exclusions(self._key_id, secret, folder, paused)
        return Exclusions(key_id=self._key_id, key=secret, folder=folder)

    @property
    def key_id(self) -> str | None:
        """The name of the run's key for ids, if it has one."""
        return self._key_id or None

    def for_run(self, run: RunFolder) -> Self:
        """Return a router to the same nodes, for another state of the run."""
        router = copy.copy(self)
        router._run = run
        return router

    def restricted_to(self, clients: Collection[str], lineage: Lineage | None = None) -> Self:
        """Return a router to `clients` alone, which counts its traffic and notes whom it asks."""
        router = copy.copy(self)
        router._allowed, router._lineage, router.traffic = clients, lineage or self._lineage, 0
        return router

    def map(
        self,
        grid: Grid,
        spec: MessageSpec[InstructionT, ReplyT],
        instruction: InstructionT | Callable[[list[str]], InstructionT],
        work: Mapping[str, float],
    ) -> Outcome[ReplyT]:
        """Send `instruction` to the clients in `work`, and return their replies."""
        return self.sum(grid, spec, instruction, work, {})

    def sum(
        self,
        grid: Grid,
        spec: MessageSpec[InstructionT, ReplyT],
        instruction: InstructionT | Callable[[list[str]], InstructionT],
        work: Mapping[str, float],
        zeros: Mapping[str, Tensor],
        check: Callable[[list[str], ReplyT], bool] | None = None,
        at_most: int | None = None,
    ) -> Outcome[ReplyT]:
        """Do as `map`, and add the replies' `sums` to `zeros`. See `dispatch` and `collect`."""
        dispatch = self.dispatch(grid, spec, instruction, work, at_most)
        replies = self.send(grid, dispatch.messages, dispatch.settings)
        return self.collect(dispatch, replies, zeros, check)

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
        versions = self._versions(work)
        self._lineage.sources.update(versions.values())
        size, by_node = at_most or max(1, len(work)), self._balance(grid, work, versions)
        recipients = [
            (node, clients[first : first + size])
            for first in range(0, len(work), size)
            for node, clients in by_node.items()
            if first < len(clients)
        ]
        input_spec = self._run.record.input_spec if self._run else None
        known = self._run.record.clients if self._run else ()
        tracked = {c.id: c.digest for c in known if c.digest and c.samples is not None}
        exclusions, bases, addressed = self.exclusions, SharedBases(), []
        for node, clients in recipients:
            whole = instruction(clients) if callable(instruction) else instruction
            sent = bases.taken_from(whole)
            sent.clients, sent.input_spec, sent.exclusions = clients, input_spec, exclusions
            sent.tracked = {client: tracked[client] for client in clients if client in tracked}
            if exclusions and self._settings.is_remote:
                sent.exclusions = exclusions.for_site(versions[clients[0]].client)
            self.traffic += len(clients) * (_size(sent.tensors) + _size(sent.extras))
            addressed.append((sent, node))
        settings = addressed[0][0].settings if addressed else self._settings
        messages = build_messages(spec, addressed, settings.train.deadline)
        return Dispatch(grid, spec, list(work), recipients, messages, bases, settings)

    def send(
        self,
        grid: Grid,
        messages: Iterable[Message],
        settings: Settings,
        while_waiting: Callable[[], None] | None = None,
    ) -> Iterator[Message]:
        """Send messages, call `while_waiting`, and yield the replies that come by the deadline.

        A message of ordinary training gets its canaries' subkeys only now, in a copy, since a
        method's trainer keeps the message.
        """
        if self._run and settings.audit.canaries:
            messages = [self._with_subkeys(message, self._run) for message in messages]
        deadline, patience = settings.train.deadline, self.directory.patience
        return stream_replies(grid, messages, deadline, while_waiting, patience)

    def collect(
        self,
        dispatch: Dispatch[InstructionT, ReplyT],
        messages: Iterable[Message],
        zeros: Mapping[str, Tensor],
        check: Callable[[list[str], ReplyT], bool] | None = None,
        on_reply: Callable[[list[str], ReplyT], None] | None = None,
    ) -> Outcome[ReplyT]:
        """Read the replies to `dispatch`, and return a reply or a failure for each of its clients.

        Args:
            dispatch: What was sent.
            messages: The replies.
            zeros: The sums over no client, to which each reply's are added as it comes.
            check: Returns whether a reply fits. One that does not is a failure, and is not added.
            on_reply: Gets each reply that was added. Its tensors are then dropped, to save memory.
        """
        outcome: Outcome[ReplyT] = Outcome(total=Sum(zeros))
        causes = dict.fromkeys(dispatch.clients, "its node is not connected")
        sites = {name: version.client for name, version in self._versions(causes).items()}
        replies: dict[int, tuple[list[str], ReplyT]] = {}
        heard: Contacts = {site: {} for site in sites.values()}
        for number, reply in self._read(dispatch, messages):
            node, clients = dispatch.recipients[number]
            contact = heard[site := sites[clients[0]]]
            contact["node"] = str(node)
            if isinstance(reply, str):
                causes |= dict.fromkeys(clients, reply)
                continue
            self.withheld[site] = reply.withholds
            contact |= {"last_seen": now(), "version": reply.version, "withholds": reply.withholds}
            causes |= {c: reply.failures[c] for c in clients if c in reply.failures}
            self.traffic += (
                len(clients) * _size(reply.sums) + _size(reply.tensors) + _size(reply.extras)
            )
            outcome.bad_input |= reply.bad_input
            if not (succeeded := [client for client in clients if client not in reply.failures]):
                continue
            if (check and not check(succeeded, reply)) or not outcome.total.add(reply.sums):
                causes |= dict.fromkeys(succeeded, "its reply does not fit this model")
                continue
            replies[number], reply.sums = (succeeded, reply), {}
            if on_reply:
                on_reply(succeeded, reply)
                reply.tensors, reply.extras = {}, {}
        outcome.replies = [replies[number] for number in sorted(replies)]
        served = outcome.by_client
        outcome.failures = {client: causes[client] for client in causes if client not in served}
        if self._folder and self._settings.is_remote and heard:
            for client, cause in outcome.failures.items():
                heard[sites[client]] |= {"error": cause, "error_time": now()}
            update_contacts(self._folder, heard)
        return outcome

    def _read(
        self, dispatch: Dispatch[InstructionT, ReplyT], messages: Iterable[Message]
    ) -> Iterator[tuple[int, ReplyT | str]]:
        """Yield each message's position with its reply, or why it has none.

        A node that lacks a base or the key for ids is sent that, and then its message again.
        """
        awaited: Collection[int] = range(len(dispatch.messages))
        for _ in range(_BASE_ATTEMPTS):
            lacking, again = dict[tuple[str, int], Message](), {}
            for number, message in dispatch.match(messages, awaited):
                reply = self._reply_in(dispatch, number, message)
                if isinstance(reply, str) or not reply.lacks:
                    yield number, reply
                    continue
                if self._key_id in reply.lacks and not self._key:
                    raise KeyMissing
                again[number] = sent = copy_of(dispatch.messages[number])
                lacking |= {(base, sent.metadata.dst_node_id): sent for base in reply.lacks}
            if not (awaited := again):
                return
            supplies = supply_messages(lacking, dispatch.bases, self._key)
            list(self.send(dispatch.grid, supplies, dispatch.settings))
            messages = self.send(dispatch.grid, again.values(), dispatch.settings)
        yield from ((number, "it cannot write to its state folder") for number in awaited)

    def _reply_in(
        self, dispatch: Dispatch[InstructionT, ReplyT], number: int, message: Message | None
    ) -> ReplyT | str:
        node, clients = dispatch.recipients[number]
        try:
            return read_reply(dispatch.spec, message)
        except RunFailed as error:
            if not self.directory.is_simulated(node):
                return str(error)
            # Flower does not replace a dead actor, so every later round would fail too.
            raise RunFailed(
                f"The simulated node of client {', '.join(clients)} failed: {error}. "
                "Repeat the command to resume."
            ) from error

    def _with_subkeys(self, message: Message, run: RunFolder) -> Message:
        if message.metadata.message_type != TRAIN.name:
            return message
        content = Train.with_subkeys(message.content, key_of(run, self._settings).subkey)
        return copy_of(message, content)

    def _versions(self, ids: Collection[str]) -> dict[str, DataVersion]:
        versions = self._run.record.sources(ids) if self._run else map(DataVersion, ids)
        return dict(zip(ids, versions, strict=True))

    def _balance(
        self, grid: Grid, work: Mapping[str, float], versions: Mapping[str, DataVersion]
    ) -> dict[int, list[str]]:
        hosts = self.directory.hosts(grid)
        by_node: dict[int, list[str]] = {}
        load: dict[int, float] = {}
        for client in sorted(work, key=lambda client: -work[client]):
            if nodes := hosts.get(versions[client].client):
                node = min(nodes, key=lambda node: load.get(node, 0.0))
                load[node] = load.get(node, 0.0) + work[client]
                by_node.setdefault(node, []).append(client)
        return by_node


def _size(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
