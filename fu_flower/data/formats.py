"""Detecting the format of the data at a path, and choosing its reader."""

from collections.abc import Callable
from pathlib import Path

from PIL import Image

from fu_flower.data import manifest
from fu_flower.data.arrays import IDX_IMAGES, IDX_LABELS, read_idx, read_mat
from fu_flower.data.columns import ColumnChoices
from fu_flower.data.folders import read_folders
from fu_flower.data.numpy_files import read_numpy
from fu_flower.data.parquet import read_parquet
from fu_flower.data.source import Source
from fu_flower.data.tree import Archive, open_tree
from fu_flower.tasks.pixels import VIDEO_SUFFIXES
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


def detect_format(root: Path, named: ColumnChoices = ()) -> tuple[list[Path], Callable[[], Source]]:
    """Return the data files at or below `root`, and the function that reads them."""
    tree = open_tree(root)
    # Official splits are pooled with `train` first, the order in which every copy agrees.
    files = sorted(tree.files, key=lambda file: (not file.name.lower().startswith("train"), file))

    def ending(*suffixes: str) -> list[Path]:
        return [file for file in files if file.suffix.lower() in suffixes]

    if not isinstance(tree, Archive):
        if any(IDX_IMAGES.search(file.name) for file in files):
            idx = [f for f in files if IDX_IMAGES.search(f.name) or IDX_LABELS.search(f.name)]
            return idx, lambda: read_idx(root, idx)
        if parquet := ending(".parquet"):
            return parquet, lambda: read_parquet(root, parquet, named)
    depth = min((len(file.parts) for file in files), default=0)
    tables = [table for table in ending(*manifest.SUFFIXES) if len(table.parts) == depth]
    listing = [table for table in tables if manifest.is_manifest(tree, table, named)]
    images, others = sorted(
        (
            sorted(file for file in ending(*suffixes) if root not in (file, file.parent))
            for suffixes in (_image_suffixes(), VIDEO_SUFFIXES)
        ),
        key=len,
        reverse=True,
    )
    in_classes = len({image.parent for image in images}) > 1
    if root.suffix.lower() == ".txt":
        listing = [root]
    if listing or (tables and (named or not in_classes)):
        listed = manifest.read_manifest(tree, listing or tables[:1], named)
        return tree.on_disk([*listed.tables, *listed.images]), listed.source
    if others:
        text = "%s holds both images and videos. The fewer are left out: %d, such as %s."
        log.warning(text, root, len(others), others[0])
    if images:
        return tree.on_disk(images), lambda: read_folders(tree, images)
    if isinstance(tree, Archive):
        raise BadInput(
            f"{root} holds no folders of images and no CSV manifest. Unpack other kinds of data."
        )
    if arrays := ending(".npz", ".npy"):
        return arrays, lambda: read_numpy(root, arrays, named)
    if mat := ending(".mat"):
        return mat, lambda: read_mat(root, mat)
    raise BadInput(
        f"There is no labelled data in {root}. Point data.source at a folder or zip file with a "
        "folder of images or videos for each class, or at CSV, Parquet, NumPy, idx or .mat files."
    )


def _image_suffixes() -> set[str]:
    suffixes = {s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    unreadable = {".heic", ".heif"} - suffixes  # Named as skipped, and not passed over in silence.
    return (suffixes | unreadable) - {".h5", ".hdf", ".mpg", ".mpeg", ".ps", ".eps"}
