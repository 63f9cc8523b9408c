"""Formats numbers and users' names for readers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.filesize import decimal

MISSING = "–"
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Replace the characters that no file can hold, and those that reorder the text around them."""
    return _UNPRINTABLE.sub("\ufffd", text)


def width(text: str) -> int:
    """Return about how many ordinary letters would take as much room."""
    return sum(2 if c in "MW" or unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def shorten(name: str, most: int = 22) -> str:
    """Fit a name on one short line. Its end is kept, since names often differ only there."""
    line = " ".join(printable(name).split())
    if width(line) <= most:
        return line
    head, tail = line[:most], line[-(most // 4) :]
    while width(head + tail) >= most:
        head = head[:-1]
    return f"{head}…{tail}"


def listing(names: Sequence[str], most: int = 12) -> str:
    """Join names, and count those that are too many to read."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, such as `1 round` or `2 rounds`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(value: float | None, unit: str) -> str:
    """Return a metric's value as text in its unit."""
    if value is None:
        return MISSING
    if unit == "rate":
        text = f"{100 * value:z.1f}%"
    elif unit == "seconds":
        text = _duration(value)
    elif unit == "bytes":
        text = decimal(round(value))
    elif unit == "rounds":
        text = f"{value:z,.1f}".removesuffix(".0")
    elif unit == "trace":
        text = f"{value:z,.2f}" if abs(value) < 100 else f"{value:,.0f}"
    elif unit == "p-value":
        text = f"{value:.2g}" if value >= 1e-4 else f"{value:.0e}".replace("e-0", "e-")
    elif abs(value) >= 999.5 or value == 0:
        text = f"{value:z,.0f}"
    else:
        text = f"{value:z#.3g}".rstrip(".") if abs(value) >= 0.01 else f"{value:z.4f}"
    return text.replace("-", "−")


def change(value: float | None, unit: str) -> str:
    """Return a difference as text with its sign. That of two rates is in percentage points."""
    if value is None:
        return MISSING
    text = amount(value, unit).removesuffix("%")
    return f"+{text}" if value > 0 and text.strip("0.") else text


def between(ends: Iterable[str]) -> str:
    """Return the ends of a range as text, or the one value if they are the same."""
    return " to ".join(dict.fromkeys(ends))


def moment(stamp: str) -> str:
    """Return a record's time such as `5 January 2026, 10:00 UTC`, or as it is if it is no time."""
    try:
        time = datetime.fromisoformat(stamp)
    except ValueError:
        return stamp
    return f"{time.day} {time:%B %Y, %H:%M %Z}".rstrip()


def _duration(seconds: float) -> str:
    if abs(seconds) < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if abs(seconds) < 7200 else f"{seconds / 3600:.1f} h"
