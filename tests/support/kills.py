"""Ending a command at its nth change to a file, as a kill would."""

import os
from contextlib import contextmanager, suppress

import pytest


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """Let the block make `step` changes, and none after that. The list says if it was killed."""
    left, kills = step, []

    def guarded(change):
        def call(*arguments, **options):
            nonlocal left
            if (left := left - 1) < 0:
                kills.append(step)
                raise Killed
            return change(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("replace", "rmdir"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        unlink, real = guarded(os.unlink), os.unlink
        patch.setattr(
            os, "unlink", lambda p, **o: (real if str(p).endswith(".lock") else unlink)(p, **o)
        )
        yield kills
