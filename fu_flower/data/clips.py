"""Decoding video files into clips that all have the same number of frames."""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fu_flower.data.source import Pixels

SUFFIXES = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ogv")

_UCF_NAME = re.compile(r"v_.+_(g\d+)_c\d+", re.IGNORECASE)
_CHOICE = 16
"""Frames are picked among this many times as many, at most, which bounds a long video's memory."""


def is_video(file: Path) -> bool:
    """Tell a video from an image by its name."""
    return file.suffix.lower() in SUFFIXES


def scenes(files: list[Path]) -> list[str] | None:
    """Return the scene of each clip, if all are named as UCF's are: `v_CLASS_gNN_cNN`."""
    found = [(file.parent.name, _UCF_NAME.fullmatch(file.stem)) for file in files]
    named = [f"{folder} {match[1]}" for folder, match in found if match]
    return named if len(named) == len(files) else None


def read_clip(file: Path | bytes, frames: int, size: int) -> Pixels:
    """Return (frames, size, size, 3), evenly spaced over the frames that really decode.

    A header's count of frames is not believed. A short video repeats its frames.
    """
    kept: list[Image.Image] = []
    stride = 1
    for position, picture in enumerate(_pictures(file)):
        if position % stride == 0:
            kept.append(picture().resize((size, size), Image.Resampling.BILINEAR))
        if len(kept) > _CHOICE * frames:
            kept, stride = kept[::2], 2 * stride
    if not kept:
        raise OSError("no frame of it can be decoded")
    return np.stack([np.asarray(kept[n]) for n in middles(len(kept), frames)])


def middles(count: int, parts: int) -> list[int]:
    """Return the middle of each of `parts` equal stretches of `count` positions."""
    return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]


def _pictures(file: Path | bytes) -> Iterator[Callable[[], Image.Image]]:
    """Yield a way to get each frame, upright. A video ends where its damage begins."""
    import av

    def upright(frame: av.VideoFrame) -> Callable[[], Image.Image]:
        return lambda: frame.to_image().rotate(frame.rotation, expand=True)

    options = {"protocol_whitelist": "none"}  # A playlist must not open other files or the network.
    content = io.BytesIO(file if isinstance(file, bytes) else file.read_bytes())
    try:
        with av.open(content, "r", options=options, metadata_errors="ignore") as box:
            for stream in box.streams.video[:1]:
                yield from map(upright, box.decode(stream))
    except av.FFmpegError:
        return
