"""Reporting progress, notes and warnings as events.

Every event is a record of one logger, so that a listener can forward it to another process.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("fu_flower")


@dataclass(frozen=True)
class Event:
    """A line of text, or with `total` set, the state of the progress bar named `text`.

    `detail` is shown beside the bar.
    """

    text: str
    level: int = logging.DEBUG
    done: int = 0
    total: int | None = None
    detail: str = ""

    def as_line(self) -> str:
        """Return the event as one line of text."""
        if self.total is None:
            return self.text
        return ", ".join(filter(None, [f"{self.text}: {self.done} of {self.total}", self.detail]))


def emit(event: Event) -> None:
    """Send an event to the listeners, as a log record."""
    log.log(event.level, "%s", event.text, extra={"event": event})


def advance(label: str, done: int, total: int, detail: str = "") -> None:
    """Set the progress bar `label` to `done` of `total`, with `detail` beside it."""
    emit(Event(label, done=done, total=total, detail=detail))


def describe_metrics(metrics: Mapping[str, Any]) -> str:
    """Return the loss and the newest validation accuracy, where `metrics` has them."""
    loss, accuracy = metrics.get("loss"), metrics.get("val_acc", metrics.get("val_acc_before"))
    parts = [f"loss {loss:#.3g}".rstrip(".")] if isinstance(loss, int | float) else []
    if isinstance(accuracy, int | float):
        parts.append(f"validation accuracy {accuracy:.1%}")
    return ", ".join(parts)


def track(
    label: str, items: Sequence[T], done: int = 0, metrics: Callable[[], Mapping[str, Any]] = dict
) -> Iterator[T]:
    """Yield `items` under a progress bar.

    Args:
        label: The bar's title.
        items: What is left to do.
        done: How many earlier items count as finished.
        metrics: Returns the latest metrics. It is called when the bar moves after an item.
    """
    total = done + len(items)
    stride = max(1, len(items) // 200)
    for position, item in enumerate(items):
        if position % stride == 0:
            advance(label, done + position, total, describe_metrics(metrics() if position else {}))
        yield item
    if items:
        advance(label, total, total, describe_metrics(metrics()))


class _Listener(logging.Handler):
    def __init__(self, callback: Callable[[Event], None]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(getattr(record, "event", None) or Event(record.getMessage(), record.levelno))


@contextmanager
def listening(callback: Callable[[Event], None]) -> Iterator[None]:
    """Call `callback` with every event of this process, and keep them from the root logger."""
    listener, level, propagate = _Listener(callback), log.level, log.propagate
    log.addHandler(listener)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(listener)
        log.setLevel(level)
        log.propagate = propagate
