"""Finding out what a path holds, and the reader for folders of image files."""

import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from fu_flower.data.arrays import IDX_IMAGES, IDX_LABELS, read_idx, read_mat
from fu_flower.data.images import open_image
from fu_flower.data.parquet import read_parquet
from fu_flower.data.source import Column, Source
from fu_flower.errors import BadInput

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_LITTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")


def survey(root: Path) -> tuple[list[Path], Callable[[], Source]]:
    """Return the data files at or below `root`, and the function that reads them."""
    files = _list_files(root)
    # Official splits are pooled with `train` first, the order in which every copy agrees.
    parts = sorted(files, key=lambda file: (not file.name.lower().startswith("train"), file))
    if any(IDX_IMAGES.search(file.name) for file in files):
        idx = [f for f in parts if IDX_IMAGES.search(f.name) or IDX_LABELS.search(f.name)]
        return idx, lambda: read_idx(idx)
    if parquet := [file for file in parts if file.suffix.lower() == ".parquet"]:
        return parquet, lambda: read_parquet(parquet)
    suffixes = {s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    suffixes -= {".h5", ".hdf", ".mpg", ".mpeg", ".ps", ".eps"}
    if images := [f for f in files if f.suffix.lower() in suffixes and root not in (f, f.parent)]:
        return images, lambda: _read_folders(root, images)
    if mat := [file for file in parts if file.suffix.lower() == ".mat"]:
        return mat, lambda: read_mat(mat)
    raise BadInput(
        f"There is no labelled data in {root}. Point data.source at a folder of idx, .mat or "
        "Parquet files, or at one with a folder of images for each class."
    )


def _list_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    files, seen = [], set()
    for folder, folders, names in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(_LITTER) and os.path.realpath(Path(folder, name)) not in seen
        ]
        files += [Path(folder, name) for name in names if not name.startswith(_LITTER)]
    return sorted(file for file in files if file.is_file())


def _read_folders(root: Path, files: list[Path]) -> Source:
    """Read `<class>/` or `<domain>/<class>/`, ignoring wrapping folders and official splits."""
    places = [_place(file.parent.relative_to(root)) for file in files]
    for file, place in zip(files, places, strict=True):
        if len(place) != len(places[0]):
            raise BadInput(
                f"{files[0]} and {file} lie at different depths, so their classes are unclear. "
                "Keep every image in <class>/ or every image in <domain>/<class>/."
            )
    domains = Column.of(["/".join(place[-2:-1]) for place in places])
    return Source(
        Column.of([place[-1] for place in places]),
        lambda row: open_image(files[row]),
        domains if len(domains.names) > 1 else None,
        lambda row: str(files[row]),
    )


def _place(folder: Path) -> list[str]:
    """Drop the folders of official splits. The last one is a class, even if it is called train."""
    *above, last = (unicodedata.normalize("NFC", part) for part in folder.parts)
    return [part for part in above if part.lower() not in _SPLITS] + [last]
