"""Showing progress bars and notes on standard error, so that standard output has only results."""

import logging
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


class _Display:
    """Shows bars on a terminal, and elsewhere a line for each quarter of the work."""

    def __init__(self) -> None:
        self.console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self.console,
            speed_estimate_period=600,
            disable=not self.console.is_interactive,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed: set[object] = set()

    def show(self, event: Event) -> None:
        if event.total is not None:
            self._update_bar(event.text, event.done, event.total)
        elif event.level >= logging.WARNING:
            self._print_once(event.text, f"Warning: {event.text}", "yellow")
        elif event.level >= logging.INFO:
            self._print_once(event.text, event.text, "dim")

    def _update_bar(self, label: str, done: int, total: int) -> None:
        if label not in self._tasks:
            self._tasks[label] = self.bars.add_task(label, total=total, completed=done)
        self.bars.update(self._tasks[label], completed=done, total=total)
        if self.bars.disable and (quarter := 4 * done // total):
            left = self.bars.tasks[self._tasks[label]].time_remaining
            text = f"{label}: {done} of {total}" + (f", {left:.0f} s left" if left else "")
            self._print_once((label, quarter), text, None)

    def _print_once(self, key: object, text: str, style: str | None) -> None:
        if key not in self._printed:
            self._printed.add(key)
            self.console.print(text, style=style)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show this process's events while the block runs."""
    display = _Display()
    with listening(display.show), nullcontext() if display.bars.disable else display.bars:
        yield
