"""Keeping users' text from acting on a terminal."""

import re
from typing import Any

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Return `text` with line breaks and other control characters written as escapes."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_message(text: str) -> str:
    """Return a message whose later lines are marked, so that none passes for other output."""
    return "\n  | ".join(one_line(line.strip(" ")) for line in text.split("\n"))


def escaped(value: Any) -> Any:
    """Return a JSON value with `one_line` in the place of each text, its keys included."""
    if isinstance(value, dict):
        return {escaped(key): escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(item) for item in value]
    return one_line(value) if isinstance(value, str) else value
