"""Reporting progress, notes and warnings as events.

Every event is a record of one logger, so that a listener can forward it to another process.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("fu_flower")


@dataclass(frozen=True)
class Event:
    """A line of text, or with `total` set, the state of the progress bar named `text`."""

    text: str
    level: int = logging.DEBUG
    done: int = 0
    total: int | None = None


def emit(event: Event) -> None:
    """Send an event to the listeners, as a log record."""
    log.log(event.level, "%s", event.text, extra={"event": event})


def advance(label: str, done: int, total: int) -> None:
    """Set the progress bar `label` to `done` of `total`."""
    emit(Event(label, done=done, total=total))


def track(label: str, items: Sequence[T], done: int = 0) -> Iterator[T]:
    """Yield `items` under a progress bar, on which `done` earlier items count as finished."""
    total = done + len(items)
    stride = max(1, len(items) // 200)
    for position, item in enumerate(items):
        if position % stride == 0:
            advance(label, done + position, total)
        yield item
    if items:
        advance(label, total, total)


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
