"""Showing progress bars and notes on standard error, so that standard output has only results."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from fu_flower.utils.progress import Event, listening
from fu_flower.utils.terminal import as_message, one_line

_SECONDS_BETWEEN_LINES = 60


class _Display:
    """Shows bars on a terminal, and elsewhere a line for each quarter of the work or minute."""

    def __init__(self) -> None:
        self.console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self.console,
            speed_estimate_period=600,
            disable=not self.console.is_interactive,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed: set[str] = set()
        self._last_lines: dict[str, tuple[int, float]] = {}

    def show(self, event: Event) -> None:
        if event.total is not None:
            self._update_bar(event, event.total)
        elif event.level >= logging.WARNING:
            self._print_once(f"Warning: {event.text}", "yellow")
        elif event.level >= logging.INFO:
            self._print_once(event.text, "dim")

    def _update_bar(self, event: Event, total: int) -> None:
        label, done = one_line(event.text), event.done
        if label not in self._tasks:
            self._tasks[label] = self.bars.add_task(label, total=total, completed=done, detail="")
        task = self.bars.tasks[self._tasks[label]]
        if done < task.completed:  # Other work of the same name begins, as in a sweep.
            self.bars.reset(task.id, total=total, completed=done, detail="")
            self._last_lines.pop(label, None)
        detail = event.detail or task.fields["detail"]
        self.bars.update(task.id, completed=done, total=total, detail=detail)
        if self.bars.disable:
            self._print_line(event, 4 * done // total, task.time_remaining)

    def _print_line(self, event: Event, quarter: int, seconds_left: float | None) -> None:
        now = time.monotonic()
        last_quarter, last_time = self._last_lines.setdefault(event.text, (0, now))
        if quarter > last_quarter or now - last_time >= _SECONDS_BETWEEN_LINES:
            self._last_lines[event.text] = max(quarter, last_quarter), now
            left = f", {seconds_left:.0f} s left" if seconds_left else ""
            self.console.print(one_line(event.as_line() + left))

    def _print_once(self, text: str, style: str) -> None:
        if text not in self._printed:
            self._printed.add(text)
            self.console.print(as_message(text), style=style)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show this process's events while the block runs."""
    display = _Display()
    with listening(display.show), nullcontext() if display.bars.disable else display.bars:
        yield
