"""Detecting the format of the data at a path, choosing its reader, and counting what is left."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from fu_flower.data.readers import manifest, sheets, tables
from fu_flower.data.readers.arrays import IDX_IMAGES, IDX_LABELS, read_idx, read_mat, read_numpy
from fu_flower.data.readers.cells import SPLITS
from fu_flower.data.readers.columns import as_role, declared_columns, find_roles, require_roles
from fu_flower.data.readers.features import feature_columns
from fu_flower.data.readers.folders import are_no_classes, read_folders, without_class
from fu_flower.data.readers.images import find_masks, is_image
from fu_flower.data.readers.parquet import holds_images, read_parquet
from fu_flower.data.readers.sheets import Sheet, read_sheets
from fu_flower.data.readers.tree import Archive, open_tree
from fu_flower.data.reading import Account, Choices, Reading, list_some
from fu_flower.data.source import Source, path_id
from fu_flower.tasks.pixels import is_video
from fu_flower.utils.errors import BadInput

_NOTES = {"", ".txt", ".md", ".pdf", ".html", ".json", ".toml", ".yaml", ".yml"}
_NOTES |= {".py", ".db", ".ini"}
"""Files with these endings are counted, but cause no warning."""
_LONE_TABLES = (".txt", ".data", ".dat", ".tab")
"""A file with such an ending is a table if it is the whole source."""
_FEW_PEOPLE = 20
"""If a table's first rows are those of fewer people, its layout is not decided from them alone."""


class Located(NamedTuple):
    """A source that was found. `stamps` changes when its files do, and `read` opens it.

    Attributes:
        account: What is known before `read`, such as the files that are left out.
        layout: That of its tables, if their rows are the samples.
    """

    stamps: object
    read: Callable[[], Source]
    account: Account = Account()
    layout: tables.Layout | None = None


def locate_files(root: Path, choices: Choices) -> Located:
    """Return the data at or below `root`, with the reader of its format."""
    folder = _Folder(root, Reading(choices))
    finders = [folder.packed, folder.listed, folder.in_folders, folder.as_tables, folder.as_arrays]
    for find in [folder.as_tables] if choices.task in ("table", "text") else finders:
        if located := find():
            return located
    raise folder.refusal()


class _Folder:
    """The files of a source. Each public method looks for one format among them."""

    def __init__(self, root: Path, reading: Reading) -> None:
        self.root, self.tree = root, open_tree(root)
        self._reading, self._choices = reading, reading.choices
        # Official splits are pooled with `train` first, the order in which every copy agrees.
        self._files = sorted(
            self.tree.files, key=lambda file: (not file.name.lower().startswith("train"), file)
        )
        self._reasons: dict[Path, str] = {}
        self._peeks: dict[Path, list[Sheet]] = {}

    def packed(self) -> Located | None:
        """Find images in idx or Parquet files."""
        if isinstance(self.tree, Archive):
            return None
        if any(IDX_IMAGES.search(file.name) for file in self._files):
            idx = [f for f in self._files if IDX_IMAGES.search(f.name) or IDX_LABELS.search(f.name)]
            return self._locate(idx, lambda _: read_idx(self.root, idx))
        parquet = self._ending(".parquet")
        if parquet and holds_images(parquet[0], self._choices):
            return self._locate(parquet, partial(read_parquet, self.root, parquet))
        return None

    def listed(self) -> Located | None:
        """Find images that a table lists with their labels."""
        labelled = [pair for pair in self._listing if manifest.is_labelled(*pair, self._choices)]
        if not labelled or self._choices.levels:
            return None
        manifest.ask_about_numbers(*labelled[0], self._reading)
        reading, columns = self._reading.anew(), {sheet.name: image for sheet, image in labelled}
        files = list(dict.fromkeys(sheet.file for sheet, _ in labelled))
        whole = [(s, columns[s.name]) for s in self._whole(files, set(columns), reading)]
        images, source = manifest.read_manifest(self.tree, whole, reading)
        for file in self._media:
            self._reasons.setdefault(file, "as the table does not list them")
        return self._locate([*files, *images], lambda _: source)

    def in_folders(self) -> Located | None:
        """Find images in a folder for each class."""
        images, choices = self._media, self._choices
        names = [image.parent.name for image in images]
        has_classes = len({image.parent for image in images}) > 1
        owners, used = {}, []
        for peek, image in self._listing[:1]:
            are_splits = {name.lower() for name in names} <= SPLITS.keys()
            lacks_classes = not has_classes or are_splits or are_no_classes(names)
            if not choices.levels and (lacks_classes or declared_columns(choices, "label")):
                # This raises, and says which column the table lacks.
                manifest.read_manifest(self.tree, [(peek, image)], self._reading)
            taken = {image, *find_roles(peek.header, choices).values()}
            if not choices.levels and (free := feature_columns(peek.header, taken, choices)):
                self._reading.account.ask(
                    "labels",
                    f"The classes could be the folders ({list_some(sorted(set(names)), 3)}), or "
                    f"be in {peek.name}.",
                    {"accept=labels": "they are the folders"}
                    | {as_role("label", name): f"they are in `{name}`" for name in free[:10]},
                )
            (sheet,) = self._whole([peek.file], {peek.name}, self._reading.anew())
            owners = manifest.owners_in(self.tree, sheet, image, self._reading)
            used = [sheet.file] * bool(owners)
        if not images or (not has_classes and self._labelled_tables()):
            return None
        if choices.task == "auto" and not (self._listing or choices.levels):
            with suppress(BadInput):  # A damaged table does not spoil the folders beside it.
                for sheet in self._labelled_tables()[:1]:
                    self._reading.account.ask(
                        "task",
                        f"The samples could be the files in folders, or the rows of {sheet.name}.",
                        {
                            f"task={'video' if is_video(images[0]) else 'image'}": "the files",
                            "task=table": "the rows",
                        },
                    )
        return self._locate([*images, *used], partial(read_folders, self.tree, images, owners))

    def as_tables(self) -> Located | None:
        """Find tables whose rows are the samples."""
        if self._choices.task in ("image", "video") or not (peeks := self._labelled_tables()):
            return None
        files, names = list(dict.fromkeys(s.file for s in peeks)), {sheet.name for sheet in peeks}
        first = peeks[0]
        if len(first.people(self._choices)) < min(_FEW_PEOPLE, len(first.rows)):
            (first,) = self._whole([first.file], {first.name}, self._reading.anew())
        layout = tables.Layout(tables.text_column(first, self._reading))
        self._reasons |= dict.fromkeys(self._tables, "with no labels or no features")

        def read(reading: Reading) -> Source:
            return tables.read_tables(self._whole(files, names, reading), layout, reading)

        return self._locate(files, read, layout)

    def as_arrays(self) -> Located | None:
        """Find NumPy or MATLAB files."""
        if isinstance(self.tree, Archive):
            return None
        if arrays := self._ending(".npz", ".npy"):
            return self._locate(arrays, partial(read_numpy, self.root, arrays))
        mat = self._ending(".mat")
        return self._locate(mat, partial(read_mat, self.root, mat)) if mat else None

    def refusal(self) -> BadInput:
        """Return why there is no data. For a table, that is raised, with its columns."""
        for file in self._tables[:1]:
            whole = sheets.longest(read_sheets(self.tree, file, self._reading))
            if not whole.rows:
                return BadInput(f"{file} lists no sample. Give it a header, and a row for each.")
            if self._choices.task in ("image", "video"):
                require_roles(whole.header, self._reading, file)
            tables.read_tables([whole], tables.Layout(None), self._reading)
        if isinstance(self.tree, Archive):
            return BadInput(
                f"{self.root} holds no folders of images and no table. Unpack other kinds of data."
            )
        kinds = sorted({file.suffix.lower() for file in self._files} - {""})
        only = f", only {list_some(kinds, 5)} files" if kinds else ""
        return BadInput(
            f"There is no labelled data in {self.root}{only}. Point data.source at a folder or zip "
            "file with a folder of images or videos for each class, or at CSV, Excel, Parquet, "
            "JSON Lines, NumPy, idx or .mat files."
        )

    def _locate(
        self,
        files: list[Path],
        read: Callable[[Reading], Source],
        layout: tables.Layout | None = None,
    ) -> Located:
        """Return the source that `read` finds in `files`. Each reading has a new account."""
        self._account_for_rest({*files})
        stamps = self.tree.stamps(files)
        stamps += [tables.encoder_of(self._choices)] if layout and layout.text else []
        return Located(stamps, lambda: read(self._reading.anew()), self._reading.account, layout)

    def _account_for_rest(self, used: set[Path]) -> None:
        """Enter all files but those `used` in the account, by reason."""
        rest = defaultdict(list)
        for file in (file for file in self._files if file not in used):
            kind = f"{file.suffix.lower()} files" if file.suffix else "files with no extension"
            reason = self._reasons.get(file, f"as {kind} are not part of this layout")
            is_note = file not in self._reasons and file.suffix.lower() in _NOTES
            rest[reason, not is_note].append(path_id(self.root, file))
        for (reason, warns), names in rest.items():
            self._reading.account.leave_out("file", reason, names, warns)
        hidden = [path_id(self.root, file) for file in self.tree.hidden]
        self._reading.account.leave_out("file", "as hidden", hidden)

    def _ending(self, *suffixes: str) -> list[Path]:
        return [file for file in self._files if file.suffix.lower() in suffixes]

    @cached_property
    def _tables(self) -> list[Path]:
        if self._files == [self.root] and self.root.suffix.lower() in _LONE_TABLES:
            return [self.root]
        return self._ending(*sheets.SUFFIXES)

    def _peek(self, file: Path) -> list[Sheet]:
        if file not in self._peeks:
            self._peeks[file] = read_sheets(self.tree, file, self._reading.anew(), is_peek=True)
        return self._peeks[file]

    def _whole(self, files: list[Path], names: set[str], reading: Reading) -> list[Sheet]:
        whole = [sheet for file in files for sheet in read_sheets(self.tree, file, reading)]
        for name in (sheet.name for sheet in whole if sheet.name not in names and sheet.rows):
            reading.account.warn(f"The sheet {name} has no column of labels, and is left out.")
        return [sheet for sheet in whole if sheet.name in names]

    def _labelled_tables(self) -> list[Sheet]:
        peeks = [sheet for file in self._tables for sheet in self._peek(file)]
        return tables.labelled(peeks, self._choices)

    @cached_property
    def _listing(self) -> list[tuple[Sheet, str]]:
        """The outermost tables that list images, each with the column that does."""
        depth = min((len(file.parts) for file in self._files), default=0)
        peeks: list[Sheet] = []
        for file in (file for file in self._tables if len(file.parts) == depth):
            with suppress(BadInput):  # A damaged table does not spoil the folders beside it.
                peeks += self._peek(file)
        pairs = ((sheet, manifest.image_column(self.tree, sheet, self._choices)) for sheet in peeks)
        return [(sheet, image) for sheet, image in pairs if image]

    @cached_property
    def _media(self) -> list[Path]:
        """The images in folders or, if there are more of those, the videos. Masks are left out."""
        files = sorted(self._files)
        videos = [file for file in files if is_video(file)]
        images = [file for file in files if is_image(file, self.tree)]
        loose = {file for file in (*images, *videos) if self.root in (file, file.parent)}
        images, videos = ([file for file in kind if file not in loose] for kind in (images, videos))
        task = self._choices.task
        wants_video = task == "video" or (task != "image" and len(videos) > len(images))
        chosen, others = (videos, images) if wants_video else (images, videos)
        masks = find_masks(chosen) if self._choices.masks == "skip" else set()
        unlabelled = set(without_class(self.tree, [file for file in chosen if file not in masks]))
        self._reasons |= {
            **dict.fromkeys(loose | unlabelled, "as they lie in no class's folder"),
            **dict.fromkeys(others, "as there are both images and videos (data.task chooses)"),
            **dict.fromkeys(masks, "as masks of other images (data.masks=use keeps them)"),
        }
        return [file for file in chosen if file not in masks and file not in unlabelled]
