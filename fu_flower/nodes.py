"""The server's view of the nodes: who hosts which client, and how to put a question to them."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic

import torch
from flwr.app import Message
from flwr.serverapp import Grid

from fu_flower.errors import BadInput, RunFailed, describe
from fu_flower.names import sort_names
from fu_flower.progress import log
from fu_flower.protocol import ROSTER, A, Kind, Q, Question, Roster
from fu_flower.settings import Settings

_POLL_SECONDS = 0.02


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


class Nodes:
    """Routes questions for clients to the nodes that host them.

    `known` holds the run's clients, if it has any yet. Simulated nodes then need not open the data
    to say whom they host.
    """

    def __init__(self, settings: Settings, known: Iterable[str] = ()) -> None:
        self._settings = settings
        self._known = list(known)
        self._rosters: dict[int, Roster] = {}
        self._sent: dict[int, list[str]] = {}
        self._asked: list[str] = []

    def hosts(self, grid: Grid) -> dict[str, list[int]]:
        """Return the nodes that host each client, once all of the simulation's are there."""
        deadline = time.monotonic() + self._settings.train.deadline
        while True:
            self._greet(grid, [node for node in grid.get_node_ids() if node not in self._rosters])
            expected = max((roster.simulated_nodes for roster in self._rosters.values()), default=1)
            if len(self._rosters) >= expected:
                break
            if time.monotonic() > deadline:
                raise RunFailed("No nodes connected within train.deadline. Check that they run.")
            time.sleep(_POLL_SECONDS)
        hosts: dict[str, list[int]] = {}
        for node, roster in sorted(self._rosters.items()):
            for client in roster.clients:
                hosts.setdefault(client, []).append(node)
        return hosts

    def ask(
        self, grid: Grid, kind: Kind[Q, A], question: Q, work: Mapping[str, float]
    ) -> Outcome[A]:
        """Put `question` to the clients in `work`, and wait for their answers."""
        messages = self.address(grid, kind, lambda clients: question, work)
        return self.read(kind, exchange(grid, messages, self._settings.train.deadline))

    def address(
        self,
        grid: Grid,
        kind: Kind[Q, A],
        question_for: Callable[[list[str]], Q],
        work: Mapping[str, float],
    ) -> list[Message]:
        """Return one message a node. The most `work` goes first, each to its least busy host."""
        hosts = self.hosts(grid)
        self._asked, self._sent = list(work), {}
        load: dict[int, float] = {}
        for client in sorted(work, key=lambda client: -work[client]):
            if client in hosts:
                node = min(hosts[client], key=lambda node: load.get(node, 0.0))
                load[node] = load.get(node, 0.0) + work[client]
                self._sent.setdefault(node, []).append(client)
        return [
            _message(kind, question_for(clients).model_copy(update={"clients": clients}), node)
            for node, clients in self._sent.items()
        ]

    def read(self, kind: Kind[Q, A], replies: Iterable[Message]) -> Outcome[A]:
        """Account for every client of the last `address`, with an answer or a failure."""
        outcome: Outcome[A] = Outcome()
        causes = dict.fromkeys(self._asked, "its node is not connected")
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        for node, clients in self._sent.items():
            try:
                answer = _open(kind, by_node.get(node))
            except RunFailed as error:
                if self._rosters[node].simulated_nodes:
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
            outcome.bad_input |= answer.bad_input
            if answered := [client for client in clients if client not in answer.failures]:
                outcome.answers.append((answered, answer))
        served = {client for clients, _ in outcome.answers for client in clients}
        outcome.failures = {
            client: causes[client] for client in self._asked if client not in served
        }
        return outcome

    def _greet(self, grid: Grid, nodes: list[int]) -> None:
        if not nodes:
            return
        question = Question(settings=self._settings, clients=self._known)
        messages = [_message(ROSTER, question, node) for node in nodes]
        replies = exchange(grid, messages, self._settings.train.deadline)
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        for node in nodes:
            roster = self._rosters[node] = _open(ROSTER, by_node.get(node))
            for cause in roster.failures.values():
                raise (BadInput if roster.bad_input else RunFailed)(cause)
        wanted = self._settings.device == "auto" and torch.cuda.is_available()
        if wanted and not any(roster.has_gpu for roster in self._rosters.values()):
            log.warning(
                "Only the server sees a GPU, so the clients train on the CPU. In a simulation, "
                "add --federation-config federations/gpu.toml to `flwr run`."
            )


def exchange(
    grid: Grid,
    messages: Iterable[Message],
    seconds: float,
    meanwhile: Callable[[], None] | None = None,
) -> list[Message]:
    """Send `messages`, do the server's own work, and return the replies that come in time."""
    deadline = time.monotonic() + seconds
    waiting = set(grid.push_messages(list(messages)))
    if meanwhile:
        meanwhile()
    replies: list[Message] = []
    while waiting:
        arrived = list(grid.pull_messages(list(waiting)))
        replies += arrived
        waiting -= {reply.metadata.reply_to_message_id for reply in arrived}
        if waiting and time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS if waiting else 0)
    return replies


def _message(kind: Kind[Q, A], question: Q, node: int) -> Message:
    return Message(question.pack(), dst_node_id=node, message_type=kind.name)


def _open(kind: Kind[Q, A], reply: Message | None) -> A:
    if reply is None:
        raise RunFailed("no answer came within train.deadline")
    if reply.has_error():
        raise RunFailed((reply.error.reason or "an unknown error").strip().splitlines()[-1])
    try:
        answer = kind.answer.unpack(reply.content)
    except Exception as error:
        raise RunFailed(f"its answer cannot be read ({describe(error).splitlines()[0]})") from error
    for warning in answer.warnings:
        log.warning("%s", warning)
    return answer
