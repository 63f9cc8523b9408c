"""The two ways in which a command ends badly. Each message names the cause and the remedy."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class FuError(Exception):
    """An error that is written for the user, and shown without a traceback."""

    exit_status = 1


class BadInput(FuError, ValueError):
    """The command cannot work as it was given. Nothing was lost."""

    exit_status = 2


class RunFailed(FuError, RuntimeError):
    """The work began and could not finish. The run keeps its last whole model."""


def unknown(kind: str, name: str, known: Iterable[str], most: int = 16) -> BadInput:
    """Return the error for a name that is not among `known`, with the nearest right one."""
    choices = list(known)
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.65)
    text = f"There is no {kind} {name!r}."
    if nearest:
        text += f" Did you mean {nearest[0]!r}?"
    if len(choices) <= most:
        text += f" Choose from: {', '.join(choices)}."
    elif not nearest:
        text += f" Choose from: {', '.join(choices[:most])} and {len(choices) - most} more."
    return BadInput(text)


def is_disk_full(error: BaseException) -> bool:
    """Whether a write failed for lack of room."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def describe(error: BaseException) -> str:
    """Put any exception in one line."""
    if is_disk_full(error):
        return f"The disk is full ({error}). Make room, and repeat the command to resume."
    return str(error) if isinstance(error, FuError) else f"{type(error).__name__}: {error}"
