"""Release 0.1.0, taken from this checkout's history, as a contender."""

import compileall
import io
import os
import subprocess
import tarfile
from pathlib import Path

from fu_flower.utils.files import cache_folder

COMMIT = "66fba90"


def release_environment() -> dict[str, str]:
    """Return the variables with which Python imports the release in place of this checkout."""
    folder = cache_folder() / "bench" / COMMIT
    if not folder.exists():
        command = ["git", "archive", COMMIT, "fu_flower", "strategies", "clients"]
        archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="tar")
        compileall.compile_dir(folder, quiet=1)
    return os.environ | {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
