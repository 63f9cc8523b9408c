"""The errors and findings that are written for users. Each names the cause and the remedy."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class FuError(Exception):
    """The base class of the errors that `fu` shows as one line, without a traceback.

    Attributes:
        exit_status: The status with which `fu` exits.
    """

    exit_status = 1


class BadInput(FuError, ValueError):
    """Raised when a command cannot work with the arguments, settings or data that it was given.

    Nothing is lost: correct the input, and repeat the command. This is also a `ValueError`, and
    `fu` exits with status 2.
    """

    exit_status = 2


class RunFailed(FuError, RuntimeError):
    """Raised when the work began and could not finish.

    The run keeps its last complete model, and repeating the command resumes from there. This is
    also a `RuntimeError`, and `fu` exits with status 1.
    """


class Finding(NamedTuple):
    """What was tested, whether it `passed`, and what was found, with the remedy if it did not.

    `passed` is None for a note, and for a test that could not be made.
    """

    name: str
    passed: bool | None
    text: str


def unknown(kind: str, name: str, known: Iterable[str], most: int = 16) -> BadInput:
    """Return the error for a name that is not among `known`, suggesting the closest match.

    Args:
        kind: What the name stands for, such as "method".
        name: The name that was given.
        known: The valid names.
        most: The most names that the message lists.
    """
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
    """Return whether `error` is a write that failed for lack of space."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def describe(error: BaseException) -> str:
    """Return the message that a user is shown for `error`, with its type if it is not ours."""
    if is_disk_full(error):
        return f"The disk is full ({error}). Make room, and repeat the command to resume."
    return str(error) if isinstance(error, FuError) else f"{type(error).__name__}: {error}"
