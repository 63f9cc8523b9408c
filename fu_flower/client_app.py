"""Flower's ClientApp: hands each message to its handler in `fu_flower.clients`."""

import logging
import pickle
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fu_flower.clients import custom, erase, fedsycle, roster, score, training, zerofu
from fu_flower.clients.audit import leaver, member
from fu_flower.clients.baselines import ewc_sga, fedosd, fedquit, mode, pga
from fu_flower.clients.node import Node
from fu_flower.engine import deterministic, threads
from fu_flower.federation import protocol
from fu_flower.federation.protocol import A, Instruction, MessageSpec, Q, RemoteTask, Reply
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.utils.errors import BadInput, FuError, RunFailed, describe
from fu_flower.utils.files import cache_folder
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.importing import reference_to
from fu_flower.utils.progress import Event, listening

app = ClientApp()

# A Ray actor serves any node's messages. All simulated nodes are alike, so they share one `Node`.
_nodes: dict[Hashable, Node] = {}


def _node(context: Context, instruction: Instruction, data: str | None) -> Node:
    config = dict(context.node_config)
    if data is not None:
        client = str(config.get("client", config.get("partition-id", context.node_id)))
        state = cache_folder() / "sites" / fingerprint(data, client)
        config = {"state": str(state)} | config | {"client": client, "data": f"{data}({client})"}
    own = tuple((key, value) for key, value in config.items() if key != "partition-id")
    key = (context.run_id, own, instruction.settings, instruction.input_spec)
    if key not in _nodes:
        release()
        _nodes[key] = Node(config, instruction.settings, instruction.input_spec)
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


def _run_remote_task(node: Node, instruction: RemoteTask) -> Reply:
    """Do a whole piece of a simulation's work, with the server's side and the clients in here."""
    if node.site is not None:
        raise RunFailed("a site runs no errands")
    if not Path(instruction.token).exists():
        raise RunFailed(f"the worker does not see {Path(instruction.token).parent}")
    with own_grid() as grid:
        pickle.loads(instruction.tensors["work"].numpy().tobytes())(grid)
    return Reply()


def _answer(
    kind: MessageSpec[Q, A], handler: Callable[[Node, Q], A], node: Node, instruction: Q
) -> A:
    """Run a handler. Its warnings and errors go to the server, which alone has the user's ear."""
    events: list[Event] = []
    try:
        exact = deterministic(instruction.settings.engine.deterministic)
        with listening(events.append), threads(1), exact:
            if node.site is not None and set(instruction.clients) - {node.site}:
                raise RunFailed(f"it claims to be {node.site}. Mend `client` in its node config.")
            answer = handler(node, instruction)
    except Exception as error:
        if not isinstance(error, FuError):
            logging.getLogger("flwr").error(traceback.format_exc())
        failures = dict.fromkeys(instruction.clients or [""], describe(error))
        answer = kind.answer(failures=failures, bad_input=isinstance(error, BadInput))
    answer.warnings = list({event.text: 0 for event in events if event.level >= logging.WARNING})
    return answer


def serve_in(app: ClientApp, data: Callable[[str], Any] | None = None) -> None:
    """Have `app` answer every kind of message. With `data`, each of its nodes is a site."""
    reference = reference_to(data) if data else None
    for kind, handler in _HANDLERS.items():
        category, action = kind.name.split(".")
        getattr(app, category)(action)(partial(_reply, kind, handler, reference))


def _reply(
    kind: MessageSpec[Q, A],
    handler: Callable[[Node, Q], A],
    data: str | None,
    message: Message,
    context: Context,
) -> Message:
    instruction = kind.instruction.unpack(message.content)
    answer = _answer(kind, handler, _node(context, instruction, data), instruction)
    return Message(answer.pack(), reply_to=message)


_HANDLERS: dict[MessageSpec[Any, Any], Callable[[Node, Any], Any]] = {
    protocol.ROSTER: roster.roster,
    protocol.DESCRIBE: roster.describe,
    protocol.SCORE: score.score,
    protocol.EVALUATE_MEMBER: member.evaluate,
    protocol.EVALUATE_LEAVER: leaver.evaluate,
    protocol.TRAIN_FEDAVG: training.train,
    protocol.TRAIN_ZEROFU: training.train,
    protocol.TRAIN_FEDQUIT: fedquit.train,
    protocol.TRAIN_FEDOSD: fedosd.train,
    protocol.TRAIN_PGA: pga.train,
    protocol.TRAIN_MODE: mode.train,
    protocol.TRAIN_EWC_SGA: ewc_sga.train,
    protocol.TRAIN_CUSTOM: custom.train,
    protocol.FISHER: ewc_sga.fisher,
    protocol.DISTIL: zerofu.own_student,
    protocol.STYLES: fedsycle.styles,
    protocol.ERASE: erase.erase,
    protocol.REMOTE_TASK: _run_remote_task,
}
serve_in(app)
