"""Telling segmentation masks from the images that they belong to."""

import re
from collections.abc import Sequence
from pathlib import Path

IMAGE_FOLDERS = ("images", "imgs", "image", "img", "jpegimages")
_FOLDER = re.compile(r"(.*[ _-])?(masks?|labels|seg(mentations?)?|annotations|gt|ground.?truth)")
_ENDING = re.compile(
    r"[ ._-](mask|seg(mentation)?|gt|label|superpixels)([ _-]?\d+)?$", re.IGNORECASE
)


def masks_among(files: Sequence[Path]) -> set[Path]:
    """Return the files named as `IMAGE_mask` is, and those in a `masks` beside an `images`."""
    stems = {(file.parent, file.stem) for file in files}
    folders = {
        folder for parent in {file.parent for file in files} for folder in (parent, *parent.parents)
    }
    beside = {folder.parent for folder in folders if folder.name.lower() in IMAGE_FOLDERS}
    of_masks = {
        own for own in folders if own.parent in beside and _FOLDER.fullmatch(own.name.lower())
    }

    def is_mask(file: Path) -> bool:
        stem = _ENDING.sub("", file.stem)
        is_named = stem != file.stem and (file.parent, stem) in stems
        return is_named or (bool(of_masks) and not of_masks.isdisjoint(file.parents))

    return set(filter(is_mask, files))
