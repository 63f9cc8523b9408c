"""Fetching a data set that is published as one RAR archive."""

import shutil
import subprocess
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock

from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.progress import log


def unpacked(address: str, folder: Path) -> Path:
    """Return `folder`, which holds the whole archive. Only its first use reaches the network."""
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
