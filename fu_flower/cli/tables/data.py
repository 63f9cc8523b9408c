"""Lays out what `fu data` prints."""

import math

from rich.console import Group, RenderableType
from rich.text import Text

from fu_flower.cli.tables.parts import Json, right, table

_SHADES = "·░▒▓█"
_KINDS = {"table": "rows", "text": "texts", "token": "texts"}
_MOST_LINES = 50
_MOST_CLASSES = 40


def overview(found: Json) -> RenderableType:
    """Return the counts of a data set, with a histogram of each client's classes."""
    classes, clients, size = found["classes"], found["clients"], found["image_size"]
    colour = "grey" if found["channels"] == 1 else "colour"
    kind = f"clips of {found['frames']} frames" if found["frames"] else f"{colour} images"
    kind = f"{kind}, read at {size} by {size}" if size else _KINDS.get(found["task"], "samples")
    lines: list[RenderableType] = [
        Text(f"{found['source']}: {found['samples']:,} {kind}."),
        Text(f"{len(classes):,} classes: {_some(classes, _MOST_CLASSES)}."),
        *map(Text, found["account"]["lines"]),
    ]
    counts = table("Client", *map(right, ("Train", "Validation", "Test")), "Classes", "Domains")
    for client in clients[:_MOST_LINES]:
        sizes = (f"{client[part]:,}" for part in ("train", "validation", "test"))
        histogram = Text(_histogram(client["labels"]))
        counts.add_row(Text(client["id"]), *sizes, histogram, Text(_some(client["domains"], 3)))
    lines.append(counts)
    if len(clients) > _MOST_LINES:
        lines.append(Text(f"And {len(clients) - _MOST_LINES:,} more clients, which --json lists."))
    lines.append(
        Text(f"Classes from left to right: {_SHADES[0]} none, {_SHADES[-1]} a client's commonest.")
    )
    if skipped := found["skipped"]:
        lines.append(Text(f"Unreadable, and skipped: {len(skipped):,}.", style="yellow"))
    if not found["duplicates"]:
        return Group(*lines, Text("No two clients hold the same sample."))
    warning = "Some samples are held by several clients. Forgetting one does not remove them."
    lines.append(Text(warning, style="yellow"))
    for shared in found["duplicates"][:10]:
        lines.append(Text(f"  {_some(shared['clients'], 5)}: {shared['images']:,}"))
    return Group(*lines)


def _histogram(counts: list[int]) -> str:
    """Return class counts as shaded cells. Neighbouring classes share a cell if there are many."""
    step = math.ceil(len(counts) / _MOST_CLASSES)
    cells = [sum(counts[first : first + step]) for first in range(0, len(counts), step)]
    width = 2 if len(cells) <= _MOST_CLASSES // 3 else 1
    return "".join(_SHADES[math.ceil(4 * cell / max(cells))] * width for cell in cells)


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" * (len(names) > most))
