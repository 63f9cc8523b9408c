"""The cache of decoded samples, which are memory-mapped, and what it may hold of erased data.

The cache outlives runs and serves many, and data can be moved, linked, copied or dealt out anew.
So a path tells nothing of whose data an entry holds. As in a store, what is not known to be clean
counts as derived, and only the published data sets, and what the run keeps, are known.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fu_flower import __version__
from fu_flower.data import named
from fu_flower.data.readers.detect import Located
from fu_flower.data.reading import Account
from fu_flower.data.selection import Selection
from fu_flower.data.source import Column, Dataset, Index, Reusable
from fu_flower.requests.versions import ErasedData
from fu_flower.store.artifacts import Origin, remove
from fu_flower.store.layout import KEPT, ORIGIN_FILE
from fu_flower.tasks import InputShape, task_of
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import cache_folder, private_file, private_folder, replacing, write_bytes
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_PIXELS, _CONTENTS = "pixels.npy", "contents.npy"
_COPIES = (
    "decoded/*",
    "clients/*/features",
    f"clients/*/{KEPT}/*",
    "style/compact/*.safetensors",
)
_KEY = re.compile(r"[0-9a-f]{16}|compact")
"""The names of fu-flower's own entries, as `$FU_CACHE` may be a folder with other files."""


def cached(
    wanted: Selection,
    cache: Path | None,
    located: Located,
    key: list[object],
    make: Callable[[], Dataset],
) -> Dataset:
    """Return what `make` gives, from the cache under `wanted`, the files' stamps and `key`.

    A cache that is damaged or lacks a field is made again.
    """
    selection = vars(wanted) | {"choices": wanted.choices.key}
    name = fingerprint(__version__, selection, located.stamps, *key)
    folder = decoded_folder(wanted.source, cache) / name
    try:
        dataset = _read_cache(folder, wanted)
    except (OSError, ValueError, EOFError, KeyError):
        _write_cache(folder, made := make())
        if made.are_reusable:
            private_file(folder / _form(wanted, made.task.shape.image_size))
        dataset = _read_cache(folder, wanted)
    dataset = replace(dataset, account=located.account + dataset.account)
    for text in dict.fromkeys(dataset.account.warnings):
        log.warning("%s", text)
    if skipped := dataset.skipped:
        more = f"\n  and {len(skipped) - 20} more, in {folder / 'index.json'}" * (len(skipped) > 20)
        listed = "\n  ".join(skipped[:20])
        log.warning("Skipped %d unreadable files:\n  %s%s", len(skipped), listed, more)
    return dataset


def reusable(wanted: Selection, size: int, folders: Iterable[Path]) -> Reusable | None:
    """Return the most samples that one of `folders` holds in the wanted form, if any does."""
    fitting = [folder for folder in folders if (folder / _form(wanted, size)).exists()]
    with suppress(OSError, ValueError, EOFError):
        folder = max(fitting, key=lambda f: ((s := (f / _PIXELS).stat()).st_size, s.st_mtime_ns))
        inputs, contents = np.load(folder / _PIXELS, mmap_mode="r"), np.load(folder / _CONTENTS)
        return Reusable(np.asarray(inputs), contents) if len(inputs) == len(contents) else None
    return None


def keep_reusable(folder: Path, wanted: Selection, size: int, of: Reusable, rows: Index) -> None:
    """Store some `rows` of earlier samples in `folder`, with no names or labels, for `reusable`."""
    (folder / _form(wanted, size)).unlink(missing_ok=True)
    _write_samples(folder, of, rows)
    private_file(folder / _form(wanted, size))


def _form(wanted: Selection, size: int) -> str:
    """Return the name of the file that marks samples which were decoded in this way."""
    return f"form-{fingerprint(__version__, wanted.choices.key, size, wanted.frames)}"


def decoded_folder(source: str, cache: Path | None = None) -> Path:
    """Return the folder that holds every decoded copy of a source."""
    return private_folder((cache or cache_folder()) / "decoded") / fingerprint(source)


def cached_copies(source: str) -> list[Path]:
    """Return the entries that may derive from the data in `source`, under any name."""
    root = cache_folder()
    entries = sorted(path for pattern in _COPIES for path in root.glob(pattern))
    others = {*named.EMBEDDED, *named.PUBLISHED} - {source} if entries else set()
    spared = {decoded_folder(name) for name in others}
    return [p for p in entries if _KEY.fullmatch(p.relative_to(root).parts[1]) and p not in spared]


def clean_kept(key_id: str, erased: ErasedData) -> set[Path]:
    """Return what a run's simulated clients keep, if its record shows no `erased` data."""
    clean = set()
    for path in cache_folder().glob(f"clients/*/{KEPT}/{key_id}-*"):
        with suppress(BadInput):
            if not erased.among(Origin.read(path / ORIGIN_FILE).derives_from):
                clean.add(path)
    return clean


def erase_cached_copies(source: str, spared: Collection[Path] = ()) -> int:
    """Delete the `cached_copies`, with what their links lead to, and return how many there were."""
    for path in (copies := [path for path in cached_copies(source) if path not in spared]):
        remove(path.resolve())
        remove(path)
    return len(copies)


def _write_samples(folder: Path, samples: Dataset | Reusable, rows: Index) -> None:
    inputs = samples.inputs
    with replacing(folder / _PIXELS) as scratch, scratch.open("wb") as file:
        shape = (len(rows), *inputs.shape[1:])
        header = {"descr": inputs.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(inputs[row].tobytes() for row in rows.tolist())
    with replacing(folder / _CONTENTS) as scratch, scratch.open("wb") as file:
        np.save(file, samples.contents[rows])


def _write_cache(folder: Path, dataset: Dataset) -> None:
    _write_samples(folder, dataset, np.arange(len(dataset)))
    index = {
        "task": dataset.task.shape.model_dump(mode="json"),
        "columns": [c and [c.codes.tolist(), c.names] for c in (dataset.labels, dataset.domains)],
        "marks": {role: [c.codes.tolist(), c.names] for role, c in dataset.metadata.items()},
        "origins": dataset.origins.tolist(),
        "deciding": dataset.deciding.tolist(),
        "given_ids": dataset.given_ids.tolist(),
        "are_unique": dataset.are_unique,
        "are_independent": dataset.are_independent,
        "ids": dataset.ids.tolist(),
        "skipped": dataset.skipped,
        "account": dataset.account.model_dump(mode="json"),
    }
    write_bytes(folder / "index.json", json.dumps(index).encode())


def _read_cache(folder: Path, wanted: Selection) -> Dataset:
    index = json.loads((folder / "index.json").read_bytes())
    labels, domains = (column and Column.of(*column) for column in index["columns"])
    return Dataset(
        task=task_of(InputShape.model_validate(index["task"])),
        inputs=np.load(folder / _PIXELS, mmap_mode="r"),
        labels=labels,
        ids=np.array(index["ids"], dtype=object),
        domains=domains,
        location=wanted.source,
        origins=np.array(index["origins"]),
        deciding=np.array(index["deciding"]),
        given_ids=np.array(index["given_ids"], dtype=object),
        contents=np.load(folder / _CONTENTS),
        are_unique=index["are_unique"],
        are_independent=index["are_independent"],
        skipped=index["skipped"],
        metadata={role: Column.of(*column) for role, column in index["marks"].items()},
        choices=wanted.choices,
        account=Account.model_validate(index["account"]),
    )
