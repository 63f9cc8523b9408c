"""Small video files."""

import numpy as np
import pytest

from support.files import some_digits


def write_video(path, frames, codec="ffv1", rotation=0):
    """Write grey frames (T, H, W). The default codec loses nothing."""
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as box:
        stream = box.add_stream(codec, rate=10)
        stream.height, stream.width = frames.shape[1:]
        stream.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(np.dstack([frame] * 3), format="rgb24")
            box.mux(stream.encode(picture))
        box.mux(stream.encode())
    return path


def counting(length):
    """Return frames whose brightness is their number."""
    return np.broadcast_to(np.arange(length, dtype=np.uint8)[:, None, None], (length, 16, 16))


def write_moving_digits(folder, count=150):
    """Digits that drift to the right, named as UCF's clips are, with two clips to a scene."""
    pixels, labels = some_digits(count)
    for label in range(10):
        for n, image in enumerate(pixels[labels == label]):
            frames = np.stack([np.roll(image, step // 2, axis=1) for step in range(5)])
            write_video(folder / f"d{label}" / f"v_x_g{n // 2:02d}_c{n % 2:02d}.avi", frames)
    return folder
