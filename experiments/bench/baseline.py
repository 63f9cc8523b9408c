"""An earlier commit of fu-flower, as a contender."""

import os
import subprocess
from pathlib import Path

from fu_flower.utils.errors import BadInput

RELEASE = "fda0565"


def checked_out(commit: object, folder: Path) -> dict[str, str]:
    """Unpack a commit below `folder`, and return the variables under which Python runs it."""
    root, target = Path(__file__).parents[2], folder / "baseline"
    packed = subprocess.run(
        ["git", "archive", "--end-of-options", str(commit)], cwd=root, capture_output=True
    )
    if packed.returncode:
        raise BadInput(f"This checkout has no commit {commit}. Name another in baseline=.")
    target.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", target], input=packed.stdout, check=True)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(target), os.getenv("PYTHONPATH")]))}
