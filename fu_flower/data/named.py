"""The data sets that are known by name, and where they are fetched from."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from filelock import FileLock

from fu_flower.data.readers.images import ImageArray
from fu_flower.data.source import Column, Index, Source, row_ids
from fu_flower.data.styled_digits import public_digits, styled_digits
from fu_flower.tasks.pixels import Pixels
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import HUB, cache_folder, write_bytes
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log


@dataclass(frozen=True)
class Published:
    """Locates a data set on the Hugging Face Hub, or in an archive at an address of its own.

    `installed` is where a system package may keep a copy.
    """

    repository: str
    patterns: tuple[str, ...] = ("*.parquet",)
    classes: tuple[str, ...] = ()
    installed: str | None = None
    chosen_classes: int | None = None
    folder: str = ""


PUBLISHED = {
    "mnist": Published("ylecun/mnist"),
    "fashion-mnist": Published(
        "zalando-datasets/fashion_mnist",
        classes=(
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
        installed="/usr/share/datasets/fashion-mnist",
    ),
    "svhn": Published("ufldl-stanford/svhn", ("cropped_digits/train-*", "cropped_digits/test-*")),
    "cifar10": Published(
        "uoft-cs/cifar10",
        classes=(
            *("airplane", "automobile", "bird", "cat", "deer"),
            *("dog", "frog", "horse", "ship", "truck"),
        ),
    ),
    "pacs": Published("flwrlabs/pacs"),
    "domainnet": Published("wltjr1007/DomainNet", chosen_classes=30),
    "ucf50": Published("https://www.crcv.ucf.edu/data/UCF50.rar"),
}


def digits() -> Source:
    """Return the 1,797 handwritten digits of 8 by 8 pixels that scikit-learn ships."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    pixels = (bunch.images * (255 / 16)).round().astype(np.uint8)
    return _in_memory("digits", pixels[..., None], bunch.target)


def _in_memory(
    name: str, pixels: Pixels, labels: Index, domains: list[str] | None = None
) -> Source:
    ids = row_ids(name, len(pixels))
    return Source(
        Column.of(labels), ImageArray([pixels]), ids, Column.of(domains) if domains else None
    )


EMBEDDED: dict[str, Callable[[], Source]] = {
    "digits": digits,
    "styled-digits": lambda: _in_memory("styled-digits", *styled_digits()),
    "styled-digits-public": lambda: _in_memory("styled-digits-public", *public_digits()),
}


def fetch(name: str) -> Path:
    """Return the folder of a published data set. Only its first use reaches the network."""
    published = PUBLISHED.get(name) or _on_the_hub(name)
    kept = os.environ.get("FU_DATA") if name in PUBLISHED else None
    for copy in (kept and Path(kept, name).expanduser().absolute(), published.installed):
        if copy and Path(copy).is_dir():
            return Path(copy)
    if "://" in published.repository:
        return _download_archive(published.repository, cache_folder() / "archives" / name)
    receipt = cache_folder() / "downloads" / (name if name in PUBLISHED else fingerprint(name))
    if receipt.is_file() and (folder := Path(receipt.read_text("utf-8"))).is_dir():
        return folder

    from huggingface_hub import snapshot_download

    log.info("Downloading %s from the Hugging Face Hub", published.repository)
    try:
        path = snapshot_download(
            published.repository, repo_type="dataset", allow_patterns=list(published.patterns)
        )
    except Exception as error:
        raise BadInput(
            f"Cannot download {name} ({published.repository}) from the Hugging Face Hub: "
            f"{describe(error).splitlines()[0]} Check the network, or set data.source to the "
            "folder of a local copy."
        ) from error
    folder = Path(path, published.folder)
    if not any(folder.rglob("*.parquet")):
        raise BadInput(
            f"{name} has no Parquet files. Check its folder, or download it and name the copy."
        )
    for file in folder.rglob("*.parquet"):
        _check_download(file)
    write_bytes(receipt, str(folder).encode())
    return folder


def _check_download(file: Path) -> None:
    """Delete and refuse a file that lacks the SHA-256 which the Hub gives as its blob's name."""
    with (blob := file.resolve()).open("rb") as content:
        actual = hashlib.file_digest(content, "sha256").hexdigest()
    if re.fullmatch("[0-9a-f]{64}", blob.name) and blob.name != actual:
        blob.unlink()
        raise BadInput(f"The download of {file.name} has a wrong checksum. Repeat the command.")


def _on_the_hub(name: str) -> Published:
    parts = name.removeprefix(HUB).removeprefix("datasets/").strip("/").split("/")
    if len(parts) < 2 or {"", ".."} & set(parts):
        raise BadInput(f"{name} names no data set. Write {HUB}OWNER/NAME, or add /FOLDER to that.")
    folder = "/".join(parts[2:])
    return Published("/".join(parts[:2]), (f"{folder}/*.parquet".lstrip("/"),), folder=folder)


def _download_archive(address: str, folder: Path) -> Path:
    """Return `folder`, which holds a whole RAR archive. Only its first use reaches the network."""
    remedy = f"download and unpack {address} yourself, and set data.source to that folder."
    if folder.is_dir():
        return folder
    if not (bsdtar := shutil.which("bsdtar")):
        raise BadInput(
            f"Unpacking {folder.name} takes bsdtar. Install libarchive-tools, or {remedy}"
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if folder.is_dir():
            return folder
        log.info("Downloading %s", address)
        archive, content = Path(scratch, "archive"), Path(scratch, "content")
        content.mkdir()
        try:
            with urlopen(address, timeout=60) as response, archive.open("wb") as file:
                shutil.copyfileobj(response, file)
            # bsdtar refuses names and links that lead out of the folder.
            subprocess.run([bsdtar, "-xf", archive, "-C", content], check=True, capture_output=True)
        except (OSError, HTTPException, subprocess.CalledProcessError) as error:
            raise BadInput(
                f"Cannot fetch {folder.name} ({describe(error)}). Check the network, or {remedy}"
            ) from error
        return content.rename(folder)
