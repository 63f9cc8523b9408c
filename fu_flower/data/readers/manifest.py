"""The reader for tables of image paths, as spreadsheets and scripts save them."""

from dataclasses import replace
from pathlib import Path

from fu_flower.data.readers.cells import SPLITS, ids_in, is_missing, parse_columns
from fu_flower.data.readers.columns import (
    account_for_others,
    as_role,
    declared_columns,
    find_roles,
    has_coordinates,
)
from fu_flower.data.readers.features import feature_columns
from fu_flower.data.readers.images import file_samples, find_masks, is_media, patients_of
from fu_flower.data.readers.listing import Listing, one_hot_columns
from fu_flower.data.readers.sheets import Sheet
from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.source import Index, Source, path_id, unique_ids
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import plain_name

_TRIED = 20


def image_column(tree: Tree, sheet: Sheet, choices: Choices) -> str | None:
    """Return the column that names the images: by its name, or else by what its cells name."""
    known = find_roles(sheet.header, choices).get("image")
    if declared_columns(choices, "image"):
        return known

    def names_files(name: str) -> bool:
        cells = [cell for cell in sheet.column(name)[:_TRIED] if cell]
        # Labels and measures can equal a file's name by chance, but they repeat.
        is_distinct = name == known or len(set(sheet.column(name))) > 0.9 * len(sheet.rows)
        files = (_fitting(tree, sheet, cell)[0] for cell in cells if is_distinct)
        return sum(is_media(file, tree) for file in files) > len(cells) / 2

    candidates = sorted(sheet.header, key=lambda name: name != known)
    # Such a table is a manifest even if its files are gone.
    name = plain_name(known or "x")
    is_plain = name.startswith(("im", "video")) or (name != "x" and len(sheet.header) == 2)
    fallback = known if is_plain or choices.task != "auto" else None
    return next(filter(names_files, candidates), fallback)


def ask_about_numbers(sheet: Sheet, image: str, reading: Reading) -> None:
    """Ask whether a table with features lists images, if only its numbers name any."""
    choices, by_role = reading.choices, find_roles(sheet.header, reading.choices)
    is_open = choices.task == "auto" and by_role.get("image") != image
    are_numbers = all(cell.isdecimal() for cell in sheet.column(image) if cell)
    if (
        is_open
        and are_numbers
        and feature_columns(sheet.header, [image, *by_role.values()], choices)
    ):
        reading.account.ask(
            "task",
            f"The numbers in `{image}` are the names of images near {sheet.name}.",
            {as_role("image", image): "classify those images", "task=table": "classify the rows"},
        )


def is_labelled(sheet: Sheet, image: str, choices: Choices) -> bool:
    """Return whether a table whose column `image` names images has their labels."""
    by_role = find_roles(sheet.header, choices) | {"image": image}
    is_clear = "label" in by_role and not has_coordinates(sheet.header, by_role, choices)
    return is_clear or bool(one_hot_columns(sheet, choices, may_find=True))


def owners_in(tree: Tree, sheet: Sheet, image: str, reading: Reading) -> dict[str, dict[Path, str]]:
    """Return the group and the client of each file, as far as a table without labels has them."""
    by_role = find_roles(sheet.header, reading.choices) if reading.choices.ids == "find" else {}
    owners: dict[str, dict[Path, str]] = {}
    for role in (role for role in ("client", "group") if role in by_role):
        files = (find_file(tree, sheet, written) for written in sheet.column(image))
        owners[role] = dict(zip(files, sheet.column(by_role[role]), strict=True))
        reading.account.origins[role] = f"the column `{by_role[role]}` of {sheet.name}"
    return owners


def read_manifest(
    tree: Tree, sheets: list[tuple[Sheet, str]], reading: Reading
) -> tuple[list[Path], Source]:
    """Return the files that are listed, and their samples.

    Each table comes with its column of images. Several must be named for their splits.
    """
    first, choices = sheets[0][0].file, reading.choices
    if len(sheets) > 1 and not all(_stem(sheet) in SPLITS for sheet, _ in sheets):
        raise BadInput(
            f"{sheets[0][0].name} and {sheets[1][0].name} both list images. Point data.source at "
            "one of them."
        )
    rows: dict[Path, dict[str, str]] = {}
    origins: dict[Path, tuple[str, str, str]] = {}
    repeated, blank, lie_apart = [], [], len({sheet.file.parent for sheet, _ in sheets}) > 1
    for sheet, image_name in sheets:
        cells = _cells(sheet, image_name, reading)
        if len(sheets) > 1 and "split" not in cells:
            cells["split"] = [_stem(sheet)] * len(sheet.rows)
            reading.account.origins["split"] = "the tables' names"
        for number, values in enumerate(zip(*cells.values(), strict=True)):
            row, place = dict(zip(cells, values, strict=True)), sheet.row_name(number)
            if is_missing(written := row.pop("image"), choices):
                blank.append(place)
                continue
            image, given_id = find_file(tree, sheet, written), row.pop("id", "")
            repeated += [place] * (image in rows)
            if rows.setdefault(image, row) != row:
                raise BadInput(f"{place} lists {image} again, but differently. Keep one.")
            path = f"{path_id(tree.root, sheet.file)}:" * lie_apart + written
            origins.setdefault(image, (given_id, path, place))
    if not rows:
        raise BadInput(f"{first} lists no image. Add a row for each below its header.")
    if len({tuple(sorted(row)) for row in rows.values()}) > 1:
        raise BadInput(f"The tables beside {first} differ in their columns. Make them alike.")
    reading.account.leave_out("row", "with no image", blank, warns=True)
    reading.account.leave_out("row", "as repeats of other rows", repeated)
    images = sorted(rows)
    given_ids, paths, places = zip(*(origins[image] for image in images), strict=True)
    by_role = {role: [rows[image][role] for image in images] for role in rows[images[0]]}
    if "group" not in by_role and (patients := patients_of(tree, images, reading)):
        by_role["group"] = patients
    columns = parse_columns(by_role, reading, first, places.__getitem__)
    samples = file_samples(tree, images, reading)
    ids = unique_ids(given_ids, paths)
    source = Source.of(columns, samples, ids, reading, ids_in(given_ids, choices))

    def is_read_alike(kept: Index) -> bool:
        named = {places[row] for row in kept.tolist()}
        for sheet, image in sheets:
            left = sheet.take([n for n in range(len(sheet.rows)) if sheet.row_name(n) in named])
            is_same = _one_hot(left, image, choices) == _one_hot(sheet, image, choices)
            if left.rows and not (is_same and left.bears_out_guess()):
                return False
        return True

    return images, replace(source, is_read_alike=is_read_alike)


def _one_hot(sheet: Sheet, image: str, choices: Choices) -> list[str]:
    is_named = find_roles(sheet.header, choices).get("label") not in (None, image)
    return one_hot_columns(sheet, choices, may_find=not is_named)


def _cells(sheet: Sheet, image: str, reading: Reading) -> dict[str, list[str]]:
    by_role = find_roles(sheet.header, reading.choices)
    by_role = {role: name for role, name in by_role.items() if name != image and role != "text"}
    one_hot = _one_hot(sheet, image, reading.choices)
    listing = Listing.of(sheet, by_role | {"image": image}, one_hot, reading)
    account_for_others(sheet.header, listing.used, reading)
    return {
        role: cells
        for role, cells in listing.cells.items()
        if any(cells) or role in ("image", "label", "group")
    }


def find_file(tree: Tree, sheet: Sheet, written: str) -> Path:
    """Return the file that a cell names, or raise BadInput if it could be one of several."""
    first, *others = _fitting(tree, sheet, written)
    if others:
        raise BadInput(
            f"{written!r} in {sheet.name} could be {first} or {others[0]}. Write more of its path."
        )
    return first


def _fitting(tree: Tree, sheet: Sheet, written: str) -> list[Path]:
    """Return the files that a cell may name, or else the path that it gives."""
    if tree.has(file := tree.find(sheet.file.parent, written)):
        return [file]
    fitting = [path for path in tree.ending_in(sheet.file.parent, written) if is_media(path, tree)]
    return sorted(set(fitting) - find_masks(fitting)) or [file]


def _stem(sheet: Sheet) -> str:
    return Path(sheet.name).stem.lower()
