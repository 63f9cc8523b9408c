"""From `data.source` to decoded images, which are cached and memory-mapped afterwards."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fu_flower import __version__
from fu_flower.data import named
from fu_flower.data.folders import survey
from fu_flower.data.images import decode
from fu_flower.data.sampling import stratified
from fu_flower.data.source import Column, Dataset, Index, Source
from fu_flower.errors import BadInput, unknown
from fu_flower.files import cache_folder, replacing, write_json
from fu_flower.hashing import derive_seed, fingerprint
from fu_flower.progress import log


@dataclass(frozen=True)
class Selection:
    """Which images of a source are wanted, and at what size."""

    source: str
    limit: int | None = None
    size: int | None = None
    seed: int = 0


def load(wanted: Selection) -> Dataset:
    """Return the decoded images. The cache is used only while the source's files are unchanged."""
    stamps, read = _locate(wanted.source)
    folder = cache_folder() / "decoded" / fingerprint(__version__, vars(wanted), stamps)
    try:
        dataset = _read_cache(folder)
    except (OSError, ValueError, EOFError):
        source = _with_known_classes(read(), wanted.source)
        _write_cache(folder, _decode(source, _choose(source, wanted), wanted))
        dataset = _read_cache(folder)
    if skipped := dataset.skipped:
        more = f"\n  and {len(skipped) - 20} more, in {folder / 'index.json'}" * (len(skipped) > 20)
        log.warning(
            "Skipped %d unreadable images:\n  %s%s", len(skipped), "\n  ".join(skipped[:20]), more
        )
    return dataset


def _locate(source: str) -> tuple[list[tuple[str, int, int]], Callable[[], Source]]:
    if source in named.EMBEDDED:
        return [], named.EMBEDDED[source]
    root = named.fetch(source) if source in named.PUBLISHED else Path(source).expanduser()
    if not root.exists():
        if root.name == source:
            raise unknown("data set or path", source, [*named.EMBEDDED, *named.PUBLISHED])
        raise BadInput(f"The path {root} does not exist. Set data.source to where the data is.")
    files, read = survey(root)
    return [(str(f), (stat := f.stat()).st_size, stat.st_mtime_ns) for f in files], read


def _with_known_classes(source: Source, location: str) -> Source:
    """Name the numbered classes of a published data set, or of a folder that bears its name."""
    published = named.PUBLISHED.get(Path(location).name.lower().replace("_", "-"))
    if published and source.labels.names == [str(n) for n in range(len(published.classes))]:
        return replace(source, labels=Column(source.labels.codes, list(published.classes)))
    return source


def _choose(source: Source, wanted: Selection) -> Index:
    strata = source.labels.codes
    if source.domains:
        strata = strata * len(source.domains.names) + source.domains.codes
    rng = np.random.default_rng(derive_seed(wanted.seed, "subset"))
    return stratified(strata, wanted.limit or len(strata), rng)


def _decode(source: Source, rows: Index, wanted: Selection) -> Dataset:
    pixels, rows, skipped = decode(source, rows, wanted.size) if len(rows) else (None, rows, [])
    if pixels is None or not len(rows):
        example = f", such as {skipped[0]}" if skipped else ""
        raise BadInput(f"No image in {wanted.source} can be read{example}. Check the files.")
    domains = source.domains and source.domains.take(rows)
    return Dataset(pixels, source.labels.take(rows), domains, skipped)


def _write_cache(folder: Path, dataset: Dataset) -> None:
    with replacing(folder / "pixels.npy") as scratch, scratch.open("wb") as file:
        np.save(file, np.ascontiguousarray(dataset.pixels))
    columns = [c and [c.codes.tolist(), c.names] for c in (dataset.labels, dataset.domains)]
    write_json(folder / "index.json", {"columns": columns, "skipped": dataset.skipped})


def _read_cache(folder: Path) -> Dataset:
    index = json.loads((folder / "index.json").read_bytes())
    labels, domains = (column and Column.of(*column) for column in index["columns"])
    return Dataset(np.load(folder / "pixels.npy", mmap_mode="r"), labels, domains, index["skipped"])
