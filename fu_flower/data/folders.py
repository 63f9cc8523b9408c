"""The reader for folders of images or videos."""

import re
from pathlib import Path

from fu_flower.data.columns import SPLITS, column
from fu_flower.data.ids import path_id
from fu_flower.data.images import samples_in
from fu_flower.data.source import FOLDER_SPLIT, Source
from fu_flower.data.tree import Tree
from fu_flower.tasks.pixels import is_video
from fu_flower.utils.errors import BadInput

_UCF_NAME = re.compile(r"v_.+_(g\d+)_c\d+", re.IGNORECASE)


def read_folders(tree: Tree, files: list[Path]) -> Source:
    """Read `[<client>/][<domain>/]<class>/`, ignoring folders that wrap it all.

    One level above the class stands for both. Folders of splits may lie anywhere above the class.
    """
    folders = [file.parent.relative_to(tree.root).parts for file in files]
    # The last folder is a class, even if it is called train.
    places = [[p for p in parts[:-1] if p.lower() not in SPLITS] + [parts[-1]] for parts in folders]
    for file, place in zip(files, places, strict=True):
        if len(place) != len(places[0]):
            raise BadInput(
                f"{files[0]} and {file} lie at different depths, so their classes are unclear. "
                "Keep every image in <class>/ or every image in <domain>/<class>/."
            )
    *levels, labels = (column("label", names, tree.root) for names in zip(*places, strict=True))
    if len(labels.names) > 1 and all(name.lower() in SPLITS for name in labels.names):
        raise BadInput(
            f"The images in {tree.root} lie straight in {' and '.join(labels.names)}, so they have "
            "no classes. Put a folder for each class below those, or list them in a CSV manifest."
        )
    columns = {"label": labels}
    if varied := [level for level in levels if len(level.names) > 1]:
        columns |= {"client": varied[0], "domain": varied[-1]}
    splits = [[part for part in parts[:-1] if part.lower() in SPLITS] for parts in folders]
    if all(splits):
        columns[FOLDER_SPLIT] = column("split", (own[-1] for own in splits), tree.root)
    # Clips of one scene must not lie on both sides of a split that is drawn.
    if FOLDER_SPLIT not in columns and is_video(files[0]) and (groups := _scenes(files)):
        columns["group"] = column("group", groups, tree.root)
    ids = [path_id(tree.root, file) for file in files]
    return Source.of(columns, samples_in(tree, files), ids)


def _scenes(files: list[Path]) -> list[str] | None:
    """Return the scene of each clip, if all are named as UCF's are: `v_CLASS_gNN_cNN`."""
    found = [(file.parent.name, _UCF_NAME.fullmatch(file.stem)) for file in files]
    named = [f"{folder} {match[1]}" for folder, match in found if match]
    return named if len(named) == len(files) else None
