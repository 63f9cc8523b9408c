"""The reader for folders of images or videos."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from fu_flower.data.readers.cells import (
    SPLITS,
    ask_about_groups,
    parse_column,
    parse_columns,
    spellings_of,
)
from fu_flower.data.readers.images import IMAGE_FOLDERS, file_samples, patients_of
from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Reading, list_some
from fu_flower.data.source import FOLDER_SPLIT, SPELLING, Source, path_id
from fu_flower.tasks.pixels import is_video
from fu_flower.utils.errors import BadInput, unknown

_UCF_NAME = re.compile(r"v_.+_(g\d+)_c\d+", re.IGNORECASE)
_NO_CLASS = re.compile(
    r"(.*[ _-])?(study|series|part|batch|patient|subject|case|fold|scan|session|visit|hospital|site"
    r"|cent(er|re)|clinic|client|images?)([ _-]?\d+|[ _-][a-z])",
    re.IGNORECASE,
)
_LEVELS = ("label", "client", "domain", "group", "ignore")

Level = tuple[str, ...]
"""The name of each file's folder at one depth."""


def read_folders(
    tree: Tree, files: list[Path], owners: Mapping[str, Mapping[Path, str]], reading: Reading
) -> Source:
    """Read `[<client>/][<domain>/]<class>/`, or the levels that `data.levels` names.

    Folders that wrap it all are ignored. One level above the class stands for both client and
    domain. Folders of splits may lie anywhere. `owners` has the groups and clients that a table
    gives to the files.
    """
    folders = _without_image_folders([file.parent.relative_to(tree.root).parts for file in files])
    # The last folder is a class, even if it is called train, unless all are named for splits.
    last = {parts[-1].lower() for parts in folders}
    ends_in_split = len(last) > 1 and last <= SPLITS.keys()
    above = [parts if ends_in_split else parts[:-1] for parts in folders]
    places = [
        [part for part in path if part.lower() not in SPLITS] + [parts[-1]] * (not ends_in_split)
        for path, parts in zip(above, folders, strict=True)
    ]
    _check_depths(tree, files, places, last)
    levels = list(zip(*places, strict=True))
    columns = {}
    for role, depth in _level_roles(levels, tree, reading).items():
        columns[role] = parse_column(role, levels[depth], reading, tree.root)
        columns |= {SPELLING: spellings_of(levels[depth])} if role == "label" else {}
        names = "" if role == "group" else f" ({list_some(columns[role].names, 3)})"
        reading.account.origins[role] = f"the folders of level {depth + 1}{names}"
    ask_about_groups(columns, reading)
    splits = [[part for part in path if part.lower() in SPLITS] for path in above]
    if all(splits):
        columns[FOLDER_SPLIT] = parse_column(
            "split", (path[-1] for path in splits), reading, tree.root
        )
        reading.account.origins["split"] = "the folders' names, for the data's own clients only"
    cells = {role: [by_file.get(f, "") for f in files] for role, by_file in owners.items()}
    has_groups = "group" in columns or "group" in cells
    if not has_groups and (patients := patients_of(tree, files, reading)):
        cells["group"] = patients
    ids = [path_id(tree.root, file) for file in files]
    if cells := {role: values for role, values in cells.items() if role not in columns}:
        listed = parse_columns(
            cells | {"label": "x" * len(ids)}, reading, tree.root, ids.__getitem__
        )
        columns["label"].codes[listed["label"].codes < 0] = -1
        columns = listed | columns
    # Clips of one scene must not lie on both sides of a split that is drawn.
    may_group = is_video(files[0]) and not columns.keys() & {FOLDER_SPLIT, "group"}
    if may_group and (groups := _scenes(files)):
        columns["group"] = parse_column("group", groups, reading, tree.root)
        reading.account.origins["group"] = "the scenes in the clips' names"
    return Source.of(columns, file_samples(tree, files, reading), ids, reading)


def without_class(tree: Tree, files: Sequence[Path]) -> list[Path]:
    """Return the files that lie straight in a split's folder, where other splits have classes."""
    folders = _without_image_folders([file.parent.relative_to(tree.root).parts for file in files])
    splits = [[part.lower() in SPLITS for part in parts] for parts in folders]
    if not any(any(are[:-1]) for are in splits):
        return []
    return [f for f, are in zip(files, splits, strict=True) if are[-1] and not any(are[:-1])]


def are_no_classes(names: Sequence[str]) -> bool:
    """Return whether folders have names such as `part_1` or `patient 7`, which no class has."""
    return all(_NO_CLASS.fullmatch(name) or name.lower() in IMAGE_FOLDERS for name in set(names))


def _without_image_folders(folders: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Drop the last level of `<class>/images/`."""
    is_last = all(len(parts) > 1 and parts[-1].lower() in IMAGE_FOLDERS for parts in folders)
    return [parts[:-1] for parts in folders] if is_last else folders


def _check_depths(tree: Tree, files: list[Path], places: list[list[str]], last: set[str]) -> None:
    for file, place in zip(files, places, strict=True):
        if len(place) != len(places[0]):
            raise BadInput(
                f"{files[0]} and {file} lie at different depths, so their classes are unclear. "
                "Keep every image in <class>/ or every image in <domain>/<class>/."
            )
    if last <= SPLITS.keys() and len(last) > 1 and len({tuple(place) for place in places}) == 1:
        raise BadInput(
            f"The images in {tree.root} lie straight in {' and '.join(sorted(last))}, so they have "
            "no classes. Put a folder for each class below those, or list them in a CSV manifest."
        )


def _level_roles(levels: list[Level], tree: Tree, reading: Reading) -> dict[str, int]:
    """Return the depth of the level that plays each role."""
    if given := reading.choices.levels:
        for role in set(given) - set(_LEVELS):
            raise unknown("role of a level", role, _LEVELS)
        if "label" not in given or len(given) > len(levels):
            raise BadInput(
                f"data.levels must name `label`, and at most the {len(levels)} levels of folders "
                f"in {tree.root}, such as {'/'.join(level[0] for level in levels)}."
            )
        depths = enumerate(given, start=len(levels) - len(given))
        return {role: depth for depth, role in depths if role != "ignore"}
    varied = [depth for depth, level in enumerate(levels[:-1]) if len(set(level)) > 1]
    inner, outer = levels[-1], levels[varied[-1]] if varied else ()
    if len(set(inner)) > 1 and (are_no_classes(inner) or (outer and _is_nested(outer, inner))):
        ignored = ["ignore"] * (len(levels) - 2 - varied[-1]) if varied else []
        above = ["client"] * (bool(varied) and varied[-1] - 1 in varied)
        answers = {
            f"levels={','.join([*above, 'label', *ignored, 'group'])}": (
                f"they are people, and the classes are {list_some(sorted(set(outer)), 3)}"
            )
        }
        reading.account.ask(
            "levels",
            "The innermost folders could be the classes, but are named as people or parts are.",
            (answers if varied else {}) | {"accept=levels": "they are the classes"},
        )
    owners = {"client": varied[0], "domain": varied[-1]} if varied else {}
    return {"label": len(levels) - 1} | owners


def _is_nested(outer: Level, inner: Level) -> bool:
    """Return whether few inner names occur under two outer ones, as patients do under classes."""
    parents = Counter(name for _, name in set(zip(outer, inner, strict=True)))
    return 4 * sum(count > 1 for count in parents.values()) < len(parents)


def _scenes(files: list[Path]) -> list[str] | None:
    """Return the scene of each clip, if all are named as UCF's are: `v_CLASS_gNN_cNN`."""
    matches = [(file.parent.name, _UCF_NAME.fullmatch(file.stem)) for file in files]
    scenes = [f"{folder} {match[1]}" for folder, match in matches if match]
    return scenes if len(scenes) == len(files) else None
