"""Detecting the format of the data at a path, choosing its reader, and counting what is left."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fu_flower.data import manifest, sheets, tables
from fu_flower.data.account import some
from fu_flower.data.arrays import IDX_IMAGES, IDX_LABELS, read_idx, read_mat
from fu_flower.data.columns import SPLITS, required_roles
from fu_flower.data.folders import are_no_classes, read_folders
from fu_flower.data.ids import path_id
from fu_flower.data.images import is_image
from fu_flower.data.masks import masks_among
from fu_flower.data.numpy_files import read_numpy
from fu_flower.data.parquet import holds_images, read_parquet
from fu_flower.data.reading import Reading
from fu_flower.data.sheets import Sheet, read_sheets
from fu_flower.data.source import Source
from fu_flower.data.tree import Archive, open_tree
from fu_flower.tasks.pixels import is_video
from fu_flower.utils.errors import BadInput

_NOTES = (
    "",
    ".txt",
    ".md",
    ".pdf",
    ".html",
    ".json",
    ".toml",
    ".yaml",
    ".yml",
    ".py",
    ".db",
    ".ini",
)
"""Files with these endings are counted, but cause no warning."""


class Format(NamedTuple):
    """The files on disk that hold the data, their reader, and the layout if they are tables."""

    files: list[Path]
    read: Callable[[], Source]
    layout: tables.Layout | None = None


def detect_format(root: Path, reading: Reading) -> Format:
    """Return the format at or below `root`, and enter the files that it leaves in the account."""
    folder = _Folder(root, reading)
    wants_rows = reading.choices.task in ("table", "text")
    steps = (folder.packed, folder.listed, folder.in_folders, folder.as_tables, folder.as_arrays)
    found = next(
        filter(None, (step() for step in ((folder.as_tables,) if wants_rows else steps))), None
    )
    if found is None:
        raise folder.refusal()
    folder.account_for_rest({*found.files})
    return found._replace(files=folder.tree.on_disk(found.files))


class _Folder:
    """The files of a source. Each public method returns the format of one kind, if they have it."""

    def __init__(self, root: Path, reading: Reading) -> None:
        self.root, self.tree, self._reading, self._choices = (
            root,
            open_tree(root),
            reading,
            reading.choices,
        )
        # Official splits are pooled with `train` first, the order in which every copy agrees.
        self._files = sorted(
            self.tree.files, key=lambda file: (not file.name.lower().startswith("train"), file)
        )
        self._reasons: dict[Path, str] = {}
        self._peeks: dict[Path, list[Sheet]] = {}

    def packed(self) -> Format | None:
        """Return the format of images in idx or Parquet files."""
        if isinstance(self.tree, Archive):
            return None
        if any(IDX_IMAGES.search(file.name) for file in self._files):
            idx = [f for f in self._files if IDX_IMAGES.search(f.name) or IDX_LABELS.search(f.name)]
            return Format(idx, lambda: read_idx(self.root, idx))
        parquet = self._ending(".parquet")
        if parquet and holds_images(parquet[0], self._choices):
            return Format(parquet, lambda: read_parquet(self.root, parquet, self._reading.anew()))
        return None

    def listed(self) -> Format | None:
        """Return the format of images that a table lists with their labels."""
        labelled = [pair for pair in self._listing if manifest.is_labelled(*pair, self._choices)]
        if not labelled or self._choices.levels:
            return None
        reading, columns = self._reading.anew(), {sheet.name: image for sheet, image in labelled}
        files = list(dict.fromkeys(sheet.file for sheet, _ in labelled))
        whole = self._whole(files, set(columns), reading)
        listed = manifest.read_manifest(
            self.tree, [(own, columns[own.name]) for own in whole], reading
        )
        self._reasons = (
            dict.fromkeys(self._media, "as the table does not list them") | self._reasons
        )
        return Format([*files, *listed.images], lambda: listed.source)

    def in_folders(self) -> Format | None:
        """Return the format of images in a folder for each class."""
        images, choices = self._media, self._choices
        names = [image.parent.name for image in images]
        has_classes = len({image.parent for image in images}) > 1
        for sheet, image in () if choices.levels else self._listing[:1]:
            is_clear = has_classes and not (
                choices.columns
                or are_no_classes(names)
                or {name.lower() for name in names} <= SPLITS.keys()
            )
            if not is_clear:
                manifest.read_manifest(self.tree, [(sheet, image)], self._reading)
            self._reading.account.warn(
                f"The classes are the folders ({some(sorted(set(names)), 3)}), though {sheet.name} "
                f"lists the images with the columns {some(sheet.header, 20)}. Set "
                "data.columns=label:NAME to use one of those, or data.levels=label for the folders."
            )
        if not images or (not has_classes and self._labelled_tables()):
            return None
        if self._tables and not (self._listing or choices.levels):
            self._reading.account.warn(
                f"The classes are the folders, and {path_id(self.root, self._tables[0])} is not "
                "used. If it lists the images, name its columns with "
                "data.columns=image:NAME,label:NAME. If its rows are the samples, set "
                "data.task=table. data.levels=label ends this warning."
            )
        return Format(images, lambda: read_folders(self.tree, images, self._reading.anew()))

    def as_tables(self) -> Format | None:
        """Return the format of tables whose rows are the samples."""
        if self._choices.task in ("image", "video") or not (peeks := self._labelled_tables()):
            return None
        files, names = list(dict.fromkeys(s.file for s in peeks)), {sheet.name for sheet in peeks}
        layout = tables.layout_of(peeks, self._reading)
        self._reasons |= dict.fromkeys(self._tables, "with no column of labels")

        def read() -> Source:
            reading = self._reading.anew()
            return tables.read_tables(self._whole(files, names, reading), layout, reading)

        return Format(files, read, layout)

    def as_arrays(self) -> Format | None:
        """Return the format of NumPy or MATLAB files."""
        if isinstance(self.tree, Archive):
            return None
        if arrays := self._ending(".npz", ".npy"):
            return Format(arrays, lambda: read_numpy(self.root, arrays, self._reading.anew()))
        mat = self._ending(".mat")
        return Format(mat, lambda: read_mat(self.root, mat, self._reading.anew())) if mat else None

    def refusal(self) -> BadInput:
        """Return why there is no data. For a table, that is raised, with its columns."""
        for file in self._tables[:1]:
            whole = max(read_sheets(self.tree, file, self._reading), key=lambda own: len(own.rows))
            if not whole.rows:
                return BadInput(f"{file} lists no sample. Give it a header, and a row for each.")
            if self._choices.task in ("image", "video"):
                required_roles(whole.header, self._reading, file)
            tables.read_tables([whole], tables.Layout(None, False), self._reading)
        if isinstance(self.tree, Archive):
            return BadInput(
                f"{self.root} holds no folders of images and no table. Unpack other kinds of data."
            )
        kinds = sorted({file.suffix.lower() for file in self._files} - {""})
        return BadInput(
            "There is no labelled data in "
            f"{self.root}{f', only {some(kinds, 5)} files' * bool(kinds)}. Point data.source at a "
            "folder or zip file with a folder of images or videos for each class, or at CSV, "
            "Excel, Parquet, NumPy, idx or .mat files."
        )

    def account_for_rest(self, used: set[Path]) -> None:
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
        if self._files == [self.root] and self.root.suffix.lower() in (
            ".txt",
            ".data",
            ".dat",
            ".tab",
        ):
            return [self.root]
        return self._ending(*sheets.SUFFIXES)

    def _peek(self, file: Path) -> list[Sheet]:
        if file not in self._peeks:
            self._peeks[file] = read_sheets(self.tree, file, self._reading.anew(), is_peek=True)
        return self._peeks[file]

    def _whole(self, files: list[Path], names: set[str], reading: Reading) -> list[Sheet]:
        found = [sheet for file in files for sheet in read_sheets(self.tree, file, reading)]
        for sheet in (sheet for sheet in found if sheet.name not in names and sheet.rows):
            reading.account.warn(
                f"The sheet {sheet.name} has no column of labels, and is left out."
            )
        return [sheet for sheet in found if sheet.name in names]

    def _labelled_tables(self) -> list[Sheet]:
        peeks = (sheet for file in self._tables for sheet in self._peek(file))
        return [sheet for sheet in peeks if tables.is_labelled(sheet, self._choices)]

    @cached_property
    def _listing(self) -> list[tuple[Sheet, str]]:
        """The outermost tables that list images, each with the column that does."""
        depth = min((len(file.parts) for file in self._files), default=0)
        peeks: list[Sheet] = []
        for file in (file for file in self._tables if len(file.parts) == depth):
            with suppress(BadInput):  # A damaged table does not spoil the folders beside it.
                peeks += self._peek(file)
        found = ((sheet, manifest.image_column(self.tree, sheet, self._choices)) for sheet in peeks)
        return [(sheet, image) for sheet, image in found if image]

    @cached_property
    def _media(self) -> list[Path]:
        """The images in folders or, if there are more of those, the videos. Masks are left out."""
        files = sorted(self._files)
        videos = [file for file in files if is_video(file)]
        images = [file for file in files if is_image(file, self.tree)]
        loose = [file for file in (*images, *videos) if self.root in (file, file.parent)]
        images, videos = (
            [f for f in own if f.parent != self.root and f != self.root] for own in (images, videos)
        )
        wants_video = {"image": False, "video": True}.get(
            self._choices.task, len(videos) > len(images)
        )
        chosen, others = (videos, images) if wants_video else (images, videos)
        self._reasons |= dict.fromkeys(loose, "as they lie in no class's folder")
        self._reasons |= dict.fromkeys(
            others, "as there are both images and videos (data.task chooses)"
        )
        masks = masks_among(chosen) if self._choices.masks == "skip" else set()
        self._reasons |= dict.fromkeys(
            masks, "as masks of other images (data.masks=use keeps them)"
        )
        return [file for file in chosen if file not in masks]
