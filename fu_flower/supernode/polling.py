"""How long a SuperNode waits between its polls of the SuperLink, and for the executor's reply."""

import time
from pathlib import Path
from threading import Event

_SHORTEST, _LONGEST = 0.15, 1.0


class Polling:
    """Polls soon after a reply, as the next round is near, and less often as time passes.

    The file `alive` is touched whenever the SuperNode has reached the SuperLink, or is at work.
    """

    def __init__(self, alive: Path) -> None:
        self.is_connected, self.has_task, self.has_reply = Event(), Event(), Event()
        self._alive, self._last_task = alive, 0.0
        alive.parent.mkdir(parents=True, exist_ok=True)
        alive.unlink(missing_ok=True)

    def after_empty_poll(self) -> None:
        """Wait for a fifth of the time since the last task, within limits."""
        self._note_life()
        time.sleep(min(max(_SHORTEST, (time.monotonic() - self._last_task) / 5), _LONGEST))

    def while_awaiting_reply(self) -> None:
        """Wake the executor, and wait until it has replied, or for a short while."""
        self._note_life()
        self.has_task.set()
        self.has_reply.wait(_LONGEST)
        self.has_reply.clear()
        self._last_task = time.monotonic()

    def _note_life(self) -> None:
        self.is_connected.set()
        self._alive.touch()
