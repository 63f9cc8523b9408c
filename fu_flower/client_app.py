"""Flower's ClientApp: hands each message to its handler in `fu_flower.clients`."""

import logging
import pickle
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fu_flower import __version__, clients
from fu_flower.clients import erase, evaluation, masks, roster, score, search, training
from fu_flower.clients.audit import leaver, member
from fu_flower.clients.known_erasures import check_up_to_date
from fu_flower.clients.node import Node
from fu_flower.data.ledger import release_ledger
from fu_flower.engine import computing, threads
from fu_flower.federation import protocol
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.masks import Cohort
from fu_flower.federation.protocol import (
    Instruction,
    InstructionT,
    MessageSpec,
    RemoteTask,
    Reply,
    ReplyT,
)
from fu_flower.runtime.flower_private import mod_names
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.store.keys import IdKey, KeyMissing
from fu_flower.store.sent_log import log_reply
from fu_flower.utils.errors import BadInput, FuError, RunFailed, describe
from fu_flower.utils.files import cache_folder
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.importing import ANY_MODULE, load, loading_only, reference_to
from fu_flower.utils.progress import Event, listening

app = ClientApp()

# A Ray actor serves any node's messages. All simulated nodes are alike, so they share one `Node`.
_nodes: dict[Hashable, Node] = {}


_OF_OWN_APP = {"modules": ANY_MODULE, "secure-sums": False, "share-styles": True}
"""The policy of a node that runs a user's own app, which sends its updates as they are."""
_FLOWERS_MASKS = {"secagg_mod", "secaggplus_mod"}
"""These mods mask only the bare type `train`, and so none of fu-flower's messages."""


def _config(context: Context, data: str | None, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return a node's config. With `data`, that of a site whose data a user's function gives."""
    config = dict(context.node_config)
    if data is None:
        return config
    client = str(config.get("client", config.get("partition-id", context.node_id)))
    state = cache_folder() / "sites" / fingerprint(data, client)
    return {
        **defaults,
        "state": str(state),
        **config,
        "client": client,
        "data": f"{data}({client})",
    }


def _node(context: Context, instruction: Instruction, config: Mapping[str, Any]) -> Node:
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
    name = instruction.handler or reference_to(training.train)
    if not name.startswith(f"{clients.__name__}."):
        return load(name)(node, instruction)
    with loading_only([clients.__name__]):
        handler = load(name)
    reply = protocol.Update if isinstance(instruction, protocol.Train) else protocol.QueryReply
    if [*get_type_hints(handler).values()] != [Node, type(instruction), reply]:
        raise BadInput(f"{name} is no handler of this type of message")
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


def _answer(
    spec: MessageSpec[InstructionT, ReplyT],
    handler: Callable[[Node, InstructionT], ReplyT],
    node: Node,
    message: Message,
    instruction: InstructionT,
) -> ReplyT:
    """Return a handler's reply, masked if the message asks for that. All checks come first."""
    holders = {node.version(client).client for client in instruction.clients}
    if node.site is not None and holders - {node.site}:
        raise RunFailed(f"it claims to be {node.site}. Mend `client` in its node config.")
    if node.site is not None and instruction.exclusions:
        check_up_to_date(node.state(node.site), instruction.exclusions)
    masking = node.cohort and masks.Masking(node, node.cohort, message, instruction)
    if masking and masking.is_stale:
        return spec.reply(is_stale=True)
    if masking and (others := masking.answered_for()):
        return spec.reply(answered_for=others)
    node.expect(instruction.tracked)
    if lacks := node.restore_bases(instruction):
        return spec.reply(lacks=lacks)
    if spec.sums:
        node.disclose_in_sums(spec.sums)
    reply = handler(node, instruction)
    if reply.sums and not node.summed:  # A method's own statistic tells as much as an update.
        node.disclose_in_sums(Disclosure.UPDATES)
    if masking:
        reply.sums = {} if reply.failures else masking.masked(reply.sums)
    return reply


def _handle(
    answer: Callable[[], ReplyT], kind: type[ReplyT], node: Node, instruction: Instruction
) -> ReplyT:
    """Return the answer with its warnings, or else its error, for the server to show."""
    events: list[Event] = []
    about: dict[str, Any] = {"version": __version__}
    try:
        about["withholds"] = list(map(str, node.policy.withheld))
        mode = computing(node.device, instruction.settings.engine.deterministic)
        with listening(events.append), threads(1), mode, loading_only(node.policy.modules):
            reply = answer()
    except Exception as error:
        if not isinstance(error, FuError):
            logging.getLogger("flwr").error(traceback.format_exc())
        node.begin(node.context, None)
        failures = dict.fromkeys(instruction.clients or [""], describe(error))
        reply = kind(failures=failures, bad_input=isinstance(error, BadInput))
        reply.has_crashed = not isinstance(error, FuError | OSError)
        if isinstance(error, KeyMissing) and instruction.exclusions:
            reply = kind(lacks=[instruction.exclusions.key_id])
    reply.warnings = list({event.text: 0 for event in events if event.level >= logging.WARNING})
    return reply.model_copy(update=about)


def serve_in(app: ClientApp, data: Callable[[str], Any] | None = None) -> None:
    """Have `app` answer every kind of message. With `data`, each of its nodes is a site."""
    wants_masks = not _FLOWERS_MASKS.isdisjoint(mod_names(app))
    defaults = _OF_OWN_APP | {"secure-sums": wants_masks}
    config = partial(_config, data=reference_to(data) if data else None, defaults=defaults)
    for spec, handler in _HANDLERS.items():
        category, action = spec.name.split(".")
        try:
            getattr(app, category)(action)(partial(_on_message, spec, handler, config))
        except ValueError as error:
            raise BadInput(
                "This ClientApp takes no more handlers, as it was made with `client_fn`, or has "
                "fu-flower's already. Make it with `app = ClientApp()`, and move your client's "
                "`fit` and `evaluate` into functions under `@app.train()` and `@app.evaluate()`."
            ) from error


def _on_message(
    spec: MessageSpec[InstructionT, ReplyT],
    handler: Callable[[Node, InstructionT], ReplyT],
    config: Callable[[Context], dict[str, Any]],
    message: Message,
    context: Context,
) -> Message:
    instruction = spec.instruction.unpack(message.content)
    node = _node(context, instruction, config(context))
    node.begin(context, Cohort.of(message.content))
    answer = partial(_answer, spec, handler, node, message, instruction)
    reply = _handle(answer, spec.reply, node, instruction)
    sent = Message(reply.pack(), reply_to=message)
    if "state" in node.config:
        log_reply(node.config, sent, **_disclosures(node, instruction, reply))
    return sent


def _disclosures(node: Node, instruction: Instruction, reply: Reply) -> dict[str, Any]:
    """Return what the site's log says of a reply: each field that is not empty, masked or not."""
    peers = node.cohort.keys.keys() - {node.site} if node.cohort and reply.sums else set()
    return {
        "handler": getattr(instruction, "handler", None),
        "disclosed": sorted(node.disclosed),
        "summed": sorted(node.summed) if peers else [],
        "masked_with": sorted(peers),
        "in_clear": sorted(
            name for name, value in reply if value and not (peers and name == "sums")
        ),
    }


_HANDLERS: dict[MessageSpec[Any, Any], Callable[[Node, Any], Any]] = {
    protocol.ROSTER: roster.roster,
    protocol.KEYS: masks.new_key,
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
