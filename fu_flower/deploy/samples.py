"""Sample data with which a federation can be tried before any site has its own."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from fu_flower.data.styled_digits import styled_digits

MOST_SITES = 4


def write_samples(folders: Sequence[Path]) -> None:
    """Write one domain of `styled-digits` into each folder, as `<class>/<number>.png`."""
    images, labels, domains = styled_digits()
    places = dict(zip(sorted(set(domains)), folders, strict=False))
    for row, (image, label, domain) in enumerate(zip(images, labels, domains, strict=True)):
        if domain in places:
            (folder := places[domain] / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{row:04d}.png")
