"""Putting one question to many clients, and accounting for each of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic

from flwr.app import Message
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.federation.directory import Directory
from fu_flower.federation.protocol import A, MessageSpec, Q
from fu_flower.federation.transport import build_messages, open_reply, stream_replies
from fu_flower.settings import Settings
from fu_flower.store.records import RunRecord
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.names import sort_names


@dataclass
class Outcome(Generic[A]):
    """The answers to one question, each with the clients that it is for, and who failed and why."""

    answers: list[tuple[list[str], A]] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    bad_input: bool = False

    def explain(self) -> str:
        """Name the clients that failed, grouped by cause."""
        by_cause: dict[str, list[str]] = {}
        for client in sort_names(self.failures):
            by_cause.setdefault(self.failures[client], []).append(client)
        return "; ".join(
            f"client{'s' * (len(clients) > 1)} {', '.join(clients)}: {cause.rstrip('.')}"
            for cause, clients in by_cause.items()
        )

    def whole(self) -> list[tuple[list[str], A]]:
        """Return the answers, or raise if any client has none."""
        if self.failures:
            raise (BadInput if self.bad_input else RunFailed)(f"No answer from {self.explain()}.")
        return self.answers


class ClientRouter:
    """Routes questions for clients to the nodes that host them. `record` is the run's, if any.

    `traffic` counts the bytes of tensors, both ways, as if each client were a site of its own.
    """

    def __init__(self, settings: Settings, record: RunRecord | None = None) -> None:
        self.record = record
        self.directory = Directory(settings, [c.id for c in record.clients] if record else [])
        self._settings = settings
        self._sent: list[tuple[int, list[str]]] = []
        self._asked: list[str] = []
        self._allowed: Collection[str] | None = None
        self.traffic = 0

    @contextmanager
    def only(self, clients: Collection[str]) -> Iterator[None]:
        """Refuse questions to any other client while the block runs."""
        self._allowed = clients
        try:
            yield
        finally:
            self._allowed = None

    def ask(
        self, grid: Grid, kind: MessageSpec[Q, A], instruction: Q, work: Mapping[str, float]
    ) -> Outcome[A]:
        """Put `instruction` to the clients in `work`, and wait for their answers."""
        messages = self.address(grid, kind, lambda clients: instruction, work)
        return self.read(kind, stream_replies(grid, messages, self._settings.train.deadline))

    def address(
        self,
        grid: Grid,
        kind: MessageSpec[Q, A],
        instruction_for: Callable[[list[str]], Q],
        work: Mapping[str, float],
        at_most: int | None = None,
    ) -> list[Message]:
        """Return one message a node, or one for each `at_most` of its clients.

        The most `work` goes first, each to its least busy host.
        """
        if self._allowed is not None and (others := [c for c in work if c not in self._allowed]):
            raise RunFailed(
                f"The method asks client {', '.join(others)}, which its `needs` do not declare."
            )
        hosts = self.directory.hosts(grid)
        dealt: dict[int, list[str]] = {}
        load: dict[int, float] = {}
        for client in sorted(work, key=lambda client: -work[client]):
            if client in hosts:
                node = min(hosts[client], key=lambda node: load.get(node, 0.0))
                load[node] = load.get(node, 0.0) + work[client]
                dealt.setdefault(node, []).append(client)
        self._asked, size = list(work), at_most or max(1, len(work))
        self._sent = [
            (node, clients[first : first + size])
            for first in range(0, len(work), size)
            for node, clients in dealt.items()
            if first < len(clients)
        ]
        input_spec, instructions = self.record.input_spec if self.record else None, []
        for node, clients in self._sent:
            instruction = instruction_for(clients).model_copy(
                update={"clients": clients, "input_spec": input_spec}
            )
            self.traffic += len(clients) * (_size(instruction.tensors) + _size(instruction.extras))
            instructions.append((instruction, node))
        return build_messages(kind, instructions, self._settings.train.deadline)

    def read(
        self,
        kind: MessageSpec[Q, A],
        replies: Iterable[Message],
        absorb: Callable[[list[str], A], None] | None = None,
    ) -> Outcome[A]:
        """Account for every client of the last `address`, with an answer or a failure.

        `absorb` gets each answer as it comes, and its tensors are then dropped.
        """
        outcome: Outcome[A] = Outcome()
        causes = dict.fromkeys(self._asked, "its node is not connected")
        answers: dict[int, tuple[list[str], A]] = {}
        for number, reply in self._numbered(replies):
            node, clients = self._sent[number]
            try:
                answer = open_reply(kind, reply)
            except RunFailed as error:
                if self.directory.is_simulated(node):
                    # Flower does not replace a dead actor, so every later round would fail too.
                    raise RunFailed(
                        f"The simulated node of client {', '.join(clients)} failed: {error}. "
                        "Repeat the command to resume."
                    ) from error
                causes |= dict.fromkeys(clients, str(error))
                continue
            causes |= {
                client: answer.failures[client] for client in clients if client in answer.failures
            }
            copies = len(clients) if "sum" in answer.tensors else 1
            self.traffic += copies * _size(answer.tensors) + _size(answer.extras)
            outcome.bad_input |= answer.bad_input
            if answered := [client for client in clients if client not in answer.failures]:
                answers[number] = answered, answer
                if absorb:
                    absorb(answered, answer)
                    answer.tensors, answer.extras = {}, {}
        outcome.answers = [answers[number] for number in sorted(answers)]
        served = {client for clients, _ in outcome.answers for client in clients}
        outcome.failures = {
            client: causes[client] for client in self._asked if client not in served
        }
        return outcome

    def _numbered(self, replies: Iterable[Message]) -> Iterator[tuple[int, Message | None]]:
        """Yield the place in `_sent` of each reply, and then of each message that got none."""
        awaited = {(node, str(number)): number for number, (node, _) in enumerate(self._sent)}
        for reply in replies:
            if (key := (reply.metadata.src_node_id, reply.metadata.group_id)) in awaited:
                yield awaited.pop(key), reply
        yield from ((number, None) for number in awaited.values())


def _size(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
