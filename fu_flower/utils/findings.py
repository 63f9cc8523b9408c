"""The result of one test of a machine or a site."""

from typing import NamedTuple


class Finding(NamedTuple):
    """What was tested, whether it `passed`, and what was found, with the remedy if it did not.

    `passed` is None for a note, and for a test that could not be made.
    """

    name: str
    passed: bool | None
    text: str
