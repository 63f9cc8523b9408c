"""A method that waits as Flower does for a transfer: with no timeout."""

import threading

from fu_flower.strategies import Method


class Stuck(Method):
    name = "stuck"
    needs = frozenset()

    def forget(self, grid, original):
        (self.context.run.path / "logs" / "stuck").touch()
        threading.Event().wait()
