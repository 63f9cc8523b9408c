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

from fu_flower import __version__
from fu_flower.clients import erase, evaluation, roster, score, search, training
from fu_flower.clients.audit import leaver, member
from fu_flower.clients.known_erasures import check_up_to_date
from fu_flower.clients.node import Node
from fu_flower.clients.policy import log_reply
from fu_flower.data.ledger import release_ledger
from fu_flower.engine import deterministic, threads
from fu_flower.federation import protocol
from fu_flower.federation.protocol import (
    Instruction,
    InstructionT,
    MessageSpec,
    RemoteTask,
    Reply,
    ReplyT,
)
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.store.keys import IdKey, KeyMissing
from fu_flower.utils.errors import BadInput, FuError, RunFailed, describe
from fu_flower.utils.files import cache_folder
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.importing import load, loading_only, reference_to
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
    shared = tuple((key, value) for key, value in config.items() if key != "partition-id")
    key = (
        context.run_id,
        shared,
        instruction.settings,
        instruction.input_spec,
        instruction.exclusions,
    )
    if key not in _nodes:
        release()
        _nodes[key] = Node(
            config, instruction.settings, instruction.input_spec, instruction.exclusions
        )
    return _nodes[key]


def release() -> None:
    """Free the data, models and graphs that this process keeps between messages."""
    _nodes.clear()


@contextmanager
def inline_grid() -> Iterator[Grid]:
    """Yield a grid whose one simulated node is this process."""
    try:
        yield InlineGrid(app, simulated_nodes(1))
    finally:
        release()
        release_ledger()


def _call_named_handler(node: Node, instruction: protocol.Train | protocol.Query) -> Any:
    """Call the handler that a method names, which this site must have installed, or train."""
    handler: Any = load(instruction.handler) if instruction.handler else training.train
    return handler(node, instruction)


def _keep_what_it_lacked(node: Node, instruction: Instruction) -> Reply:
    if instruction.tensors:
        node.keep_base(instruction.tensors)
    if node.site is not None and instruction.exclusions and instruction.exclusions.key:
        IdKey(instruction.exclusions.key).keep_at(node.state(node.site))
    return Reply()


def _run_remote_task(node: Node, instruction: RemoteTask) -> Reply:
    """Do a whole piece of a simulation's work, with the server's side and the clients in here."""
    if node.site is not None:
        raise RunFailed("a site runs no remote tasks")
    if not Path(instruction.token).exists():
        raise RunFailed(f"the worker does not see {Path(instruction.token).parent}")
    with inline_grid() as grid:
        pickle.loads(instruction.tensors["work"].numpy().tobytes())(grid)
    return Reply()


def _handle(
    spec: MessageSpec[InstructionT, ReplyT],
    handler: Callable[[Node, InstructionT], ReplyT],
    node: Node,
    instruction: InstructionT,
) -> ReplyT:
    """Run a handler, and put its warnings and errors in the reply for the server to show."""
    events: list[Event] = []
    about: dict[str, Any] = {"version": __version__}
    try:
        about["withholds"] = list(map(str, node.policy.withheld))
        exact = deterministic(instruction.settings.engine.deterministic)
        with listening(events.append), threads(1), exact, loading_only(node.policy.modules):
            holders = {node.version(client).client for client in instruction.clients}
            if node.site is not None and holders - {node.site}:
                raise RunFailed(f"it claims to be {node.site}. Mend `client` in its node config.")
            if node.site is not None and instruction.exclusions:
                check_up_to_date(node.state(node.site), instruction.exclusions)
            node.expect(instruction.tracked)
            lacks = node.restore_bases(instruction)
            reply = spec.reply(lacks=lacks) if lacks else handler(node, instruction)
    except Exception as error:
        if not isinstance(error, FuError):
            logging.getLogger("flwr").error(traceback.format_exc())
        node.disclosed.clear()
        failures = dict.fromkeys(instruction.clients or [""], describe(error))
        reply = spec.reply(failures=failures, bad_input=isinstance(error, BadInput))
        if isinstance(error, KeyMissing) and instruction.exclusions:
            reply = spec.reply(lacks=[instruction.exclusions.key_id])
    reply.warnings = list({event.text: 0 for event in events if event.level >= logging.WARNING})
    return reply.model_copy(update=about)


def serve_in(app: ClientApp, data: Callable[[str], Any] | None = None) -> None:
    """Have `app` answer every kind of message. With `data`, each of its nodes is a site."""
    reference = reference_to(data) if data else None
    for spec, handler in _HANDLERS.items():
        category, action = spec.name.split(".")
        try:
            getattr(app, category)(action)(partial(_on_message, spec, handler, reference))
        except ValueError as error:
            raise BadInput(
                "This ClientApp takes no more handlers, as it was made with `client_fn`, or has "
                "fu-flower's already. Make it with `app = ClientApp()`, and move your client's "
                "`fit` and `evaluate` into functions under `@app.train()` and `@app.evaluate()`."
            ) from error


def _on_message(
    spec: MessageSpec[InstructionT, ReplyT],
    handler: Callable[[Node, InstructionT], ReplyT],
    data: str | None,
    message: Message,
    context: Context,
) -> Message:
    instruction = spec.instruction.unpack(message.content)
    node = _node(context, instruction, data)
    node.disclosed.clear()
    reply = Message(_handle(spec, handler, node, instruction).pack(), reply_to=message)
    if "state" in node.config:
        state = Path(str(node.config["state"])).expanduser()
        log_reply(state, reply, getattr(instruction, "handler", None), node.disclosed)
    return reply


_HANDLERS: dict[MessageSpec[Any, Any], Callable[[Node, Any], Any]] = {
    protocol.ROSTER: roster.roster,
    protocol.DESCRIBE: roster.describe,
    protocol.RESOLVE: search.resolve,
    protocol.BASE: _keep_what_it_lacked,
    protocol.SCORE: score.score,
    protocol.COUNT: evaluation.count,
    protocol.EVALUATE_MEMBER: member.evaluate,
    protocol.EVALUATE_LEAVER: leaver.evaluate,
    protocol.TRAIN: _call_named_handler,
    protocol.QUERY: _call_named_handler,
    protocol.ERASE: erase.erase,
    protocol.REMOTE_TASK: _run_remote_task,
}
serve_in(app)
