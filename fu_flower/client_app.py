"""Flower's ClientApp: hands each message to its handler in `fu_flower.clients`."""

import logging
import pickle
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fu_flower import protocol
from fu_flower.clients import (
    custom,
    erase,
    ewc_sga,
    fedavg,
    fedosd,
    fedquit,
    fedsycle,
    leaver,
    member,
    mode,
    pga,
    roster,
    score,
    zerofu,
)
from fu_flower.clients.node import Node
from fu_flower.engine import deterministic, threads
from fu_flower.errors import BadInput, FuError, RunFailed, describe
from fu_flower.progress import Event, listening
from fu_flower.protocol import A, Answer, Errand, Kind, Q, Question
from fu_flower.runtime.inline import InlineGrid, simulated_nodes

app = ClientApp()

# A Ray actor serves any node's messages. All simulated nodes are alike, so they share one `Node`.
_nodes: dict[Hashable, Node] = {}


def _node(context: Context, question: Question) -> Node:
    own = {key: value for key, value in context.node_config.items() if key != "partition-id"}
    key = (context.run_id, tuple(own.items()), question.settings, question.frame)
    if key not in _nodes:
        release()
        _nodes[key] = Node(context.node_config, question.settings, question.frame)
    return _nodes[key]


def release() -> None:
    """Let go of the data, models and graphs that this process keeps between messages."""
    _nodes.clear()


@contextmanager
def own_grid() -> Iterator[Grid]:
    """Yield a grid whose one simulated node is this process."""
    try:
        yield InlineGrid(app, simulated_nodes(1))
    finally:
        release()


def _run_errand(node: Node, question: Errand) -> Answer:
    """Do a whole piece of a simulation's work, with the server's side and the clients in here."""
    if node.site is not None:
        raise RunFailed("a site runs no errands")
    if not Path(question.token).exists():
        raise RunFailed(f"the worker does not see {Path(question.token).parent}")
    with own_grid() as grid:
        pickle.loads(question.tensors["work"].numpy().tobytes())(grid)
    return Answer()


def _answer(kind: Kind[Q, A], handler: Callable[[Node, Q], A], node: Node, question: Q) -> A:
    """Run a handler. Its warnings and errors go to the server, which alone has the user's ear."""
    events: list[Event] = []
    try:
        exact = deterministic(question.settings.engine.deterministic)
        with listening(events.append), threads(1), exact:
            if node.site is not None and set(question.clients) - {node.site}:
                raise RunFailed(f"it claims to be {node.site}. Mend `client` in its node config.")
            answer = handler(node, question)
    except Exception as error:
        if not isinstance(error, FuError):
            logging.getLogger("flwr").error(traceback.format_exc())
        failures = dict.fromkeys(question.clients or [""], describe(error))
        answer = kind.answer(failures=failures, bad_input=isinstance(error, BadInput))
    answer.warnings = list({event.text: 0 for event in events if event.level >= logging.WARNING})
    return answer


def serve(kind: Kind[Q, A], handler: Callable[[Node, Q], A]) -> None:
    """Answer the messages of `kind` with `handler`."""

    def reply(message: Message, context: Context) -> Message:
        question = kind.question.unpack(message.content)
        answer = _answer(kind, handler, _node(context, question), question)
        return Message(answer.pack(), reply_to=message)

    category, action = kind.name.split(".")
    getattr(app, category)(action)(reply)


serve(protocol.ROSTER, roster.roster)
serve(protocol.DESCRIBE, roster.describe)
serve(protocol.SCORE, score.score)
serve(protocol.EXAMINE_MEMBER, member.examine)
serve(protocol.EXAMINE_LEAVER, leaver.examine)
serve(protocol.TRAIN_FEDAVG, fedavg.train)
serve(protocol.TRAIN_ZEROFU, zerofu.train)
serve(protocol.TRAIN_FEDQUIT, fedquit.train)
serve(protocol.TRAIN_FEDOSD, fedosd.train)
serve(protocol.TRAIN_PGA, pga.train)
serve(protocol.TRAIN_MODE, mode.train)
serve(protocol.TRAIN_EWC_SGA, ewc_sga.train)
serve(protocol.TRAIN_CUSTOM, custom.train)
serve(protocol.FISHER, ewc_sga.fisher)
serve(protocol.DISTIL, zerofu.own_student)
serve(protocol.STYLES, fedsycle.styles)
serve(protocol.ERASE, erase.erase)
serve(protocol.ERRAND, _run_errand)
