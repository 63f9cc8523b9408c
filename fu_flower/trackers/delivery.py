"""Bringing the trackers up to date with `metrics.jsonl`, during training and after it.

That file is the source, and `store/tracking.py` records how far each tracker has got. So resuming,
recovering from a tracker's failure, and adding a tracker to a finished run are the same thing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from fu_flower.settings import Flat, Settings
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import METRICS_FILE
from fu_flower.store.metrics import Line, Metrics, read_all, stage_id
from fu_flower.store.tracking import SentRounds
from fu_flower.trackers import TrackedStage, Tracker, contents
from fu_flower.trackers.registry import find_trackers
from fu_flower.utils.errors import describe
from fu_flower.utils.progress import log


@dataclass
class _Connection:
    """One tracker's side of one stage. `tracker` is made when there is a round to send."""

    sent: SentRounds
    last_round: int
    tracker: Tracker | None = None


class _Delivery:
    """The open trackers of one run. One that fails gets nothing more from this object."""

    def __init__(self, run: RunFolder, settings: Settings) -> None:
        self._run = run
        self._kinds = find_trackers(settings)
        self._connections: dict[tuple[str, str], _Connection] = {}

    def send(self, lines: list[Line], settings: Flat) -> None:
        """Send each tracker those of a stage's `lines` that it lacks."""
        for name in list(self._kinds):
            with self._warning_on_failure(name):
                self._send_to(name, lines, settings)

    def close(self, failed: bool) -> None:
        """Close every open tracker."""
        while self._connections:
            (name, _), connection = self._connections.popitem()
            if connection.tracker:
                with self._warning_on_failure(name):
                    connection.tracker.close(failed or name not in self._kinds)
                    connection.sent.confirm(connection.last_round)

    def _send_to(self, name: str, lines: list[Line], settings: Flat) -> None:
        kind, stage = self._kinds[name], stage_id(lines[0])
        if (name, stage) not in self._connections:
            sent = SentRounds(self._run, name, kind.destination(), stage)
            self._connections[name, stage] = _Connection(sent, sent.last_round)
        connection = self._connections[name, stage]
        for line in lines:
            if line["round"] <= connection.last_round or contents.is_one_clients(line):
                continue
            connection.sent.announce(line["clients"])
            if connection.tracker is None:
                title, run = contents.stage_name(line), self._run.path.name
                connection.tracker = kind(
                    TrackedStage(stage, title, run, {**settings}, connection.sent.folder)
                )
            connection.tracker.log(line["round"], contents.round_metrics(line))
            connection.last_round = line["round"]
            if not kind.buffers:
                connection.sent.confirm(connection.last_round)

    @contextmanager
    def _warning_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._kinds.pop(name, None):
                log.warning(
                    "The tracker %s failed (%s). The work goes on, and the rounds that it lacks "
                    "are sent when it works again, by this command or a later one.",
                    name,
                    describe(error).splitlines()[0],
                )


_current: ContextVar[_Delivery | None] = ContextVar("delivery", default=None)


@contextmanager
def _delivering(run: RunFolder, settings: Settings) -> Iterator[_Delivery]:
    """Yield a delivery. A stage that trains within another's rounds shares that one's."""
    if outer := _current.get():
        yield outer
        return
    delivery, failed = _Delivery(run, settings), True
    token = _current.set(delivery)
    try:
        yield delivery
        failed = False
    finally:
        _current.reset(token)
        delivery.close(failed)


@contextmanager
def tracking(
    run: RunFolder, settings: Settings, lines: Metrics, method: str | None
) -> Iterator[Callable[[Line], None]]:
    """Yield a function that sends a saved round of one stage to the trackers of `log.to`.

    Args:
        run: The run that holds the stage.
        settings: The settings of the command.
        lines: The stage's earlier rounds, which a tracker gets first if it lacks them.
        method: The method whose options are sent with the settings, if any.
    """
    if not settings.log.to:
        yield lambda line: None
        return
    rounds = lines.read()
    with _delivering(run, settings) as delivery:
        deliver = partial(delivery.send, rounds, contents.stage_settings(settings, method))

        def send(line: Line) -> None:
            if contents.is_one_clients(line):
                log.info("Rounds with a single client are not sent to trackers.")
            rounds.append(line)
            deliver()

        yield send


def send_missing_rounds(run: RunFolder, settings: Settings) -> None:
    """Send the trackers of `log.to` every round of the run that they lack."""
    if not settings.log.to:
        return
    delivery, stages = _Delivery(run, settings), dict[str, list[Line]]()
    for line in read_all(run.path / METRICS_FILE):
        stages.setdefault(line["folder"], []).append(line)
    for lines in stages.values():
        delivery.send(lines, contents.stage_settings(settings))
        delivery.close(failed=False)
