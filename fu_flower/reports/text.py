"""Names and prints metrics, numbers and users' names for readers."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rich.filesize import decimal

from fu_flower.store.audit_metrics import METRICS, RETAINED_TEST, STATISTICS

TRACE = "trace"
CANARY_P = "canary_p"
MISSING = "–"
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_UNITS = {TRACE: "trace", CANARY_P: "p-value"}


@dataclass(frozen=True)
class Description:
    """How readers are shown a metric or a statistic. `amount` prints its values in `unit`.

    `limited_below` and `limited_above` say on which sides of retraining's value its margin applies.
    """

    title: str
    meaning: str = ""
    unit: str = "number"
    group: str = "retained"
    limited_below: bool = True
    limited_above: bool = True


def describe_metric(name: str) -> Description:
    """Return a metric's description, or a bare one for a metric of another release."""
    if (metric := METRICS.get(name)) is None:
        return Description(name)
    unit, two_sided = _UNITS.get(name, metric.unit), not metric.one_sided
    return Description(metric.title, metric.meaning, unit, metric.group, limited_above=two_sided)


def describe_statistic(name: str) -> Description:
    """Return the description of one of a row's `statistics`."""
    if name == RETAINED_TEST:
        return describe_metric(name)
    if (statistic := STATISTICS.get(name)) is None:
        return Description(name, "", "trace", "trace")
    return Description(statistic.title, statistic.meaning, "trace", "trace", statistic.is_two_sided)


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


def band_text(values: Sequence[float], unit: str) -> str:
    """Return the range of sorted values as text."""
    return between(amount(end, unit) for end in (values[0], values[-1])) if values else MISSING


def tally(counts: Mapping[str, int]) -> list[str]:
    """Return each kind of thing with its count, such as `checkpoints (3)`."""
    return [f"{kind} ({count})" for kind, count in counts.items()]


def still_derived(request: Mapping[str, Any], separator: str) -> str:
    """Return what still derives from the data of a request, as `fu status` gives that request."""
    inherited = ["the current model's ancestry"] * request["in_ancestry"]
    return separator.join(inherited + tally(request["derived"])) or "nothing in this folder"


def moment(stamp: str) -> str:
    """Return a day, or a time such as `5 January 2026, 10:00 UTC`, or as it is if it is no time."""
    try:
        time = datetime.fromisoformat(stamp)
    except ValueError:
        return stamp
    return f"{time.day} {time:%B %Y}" + f", {time:%H:%M %Z}".rstrip() * ("T" in stamp)


def _duration(seconds: float) -> str:
    if abs(seconds) < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if abs(seconds) < 7200 else f"{seconds / 3600:.1f} h"
