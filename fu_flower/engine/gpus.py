"""Finding the machine's NVIDIA GPUs, and why PyTorch cannot use them."""

import os
import re
import subprocess
from typing import NamedTuple

import torch

from fu_flower.utils.progress import log

_LEAST_DRIVER = {"12": 525, "13": 580}
"""The oldest driver for each major version of CUDA."""
_OLDER_WHEEL = (
    "`pip install --force-reinstall torch torchvision --index-url "
    "https://download.pytorch.org/whl/cu126`"
)


class Card(NamedTuple):
    """A GPU as its driver reports it."""

    name: str
    driver: str
    compute_mode: str


def cards() -> list[Card]:
    """Return the GPUs that `nvidia-smi` lists. Without it or a driver there are none."""
    query = ["--query-gpu=name,driver_version,compute_mode", "--format=csv,noheader"]
    try:
        listed = subprocess.check_output(["nvidia-smi", *query], text=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return []
    return [Card(*line.rsplit(", ", 2)) for line in listed.splitlines() if line.count(", ") > 1]


def has_usable_gpu() -> bool:
    """Return whether PyTorch sees a GPU, and has kernels for it."""
    return torch.cuda.is_available() and not _is_too_old()


def why_no_gpu() -> str | None:
    """Return the cause and the remedy if the machine has a GPU that PyTorch cannot use."""
    if torch.cuda.is_available():
        return (
            f"{torch.cuda.get_device_name()} is older than any GPU that this PyTorch is built for "
            f"({', '.join(torch.cuda.get_arch_list())}). Install another with {_OLDER_WHEEL}."
            if _is_too_old()
            else None
        )
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (listed := cards()):
        return None
    (name, driver, _), cuda = listed[0], torch.version.cuda
    if cuda is None:
        return (
            f"This PyTorch is built for the CPU alone, and cannot use the {name}. Install another "
            "with `pip install --force-reinstall torch torchvision`."
        )
    if int(driver.split(".")[0]) < (least := _LEAST_DRIVER.get(cuda.split(".")[0], 0)):
        return (
            f"This PyTorch is built for CUDA {cuda}, which needs driver {least} or later, and the "
            f"{name} has {driver}. Update the driver, or run {_OLDER_WHEEL}."
        )
    return (
        f"The driver lists the {name}, but PyTorch cannot open it. Check CUDA_VISIBLE_DEVICES and "
        "the rights to /dev/nvidia*. After an update of the driver, restart the machine."
    )


def warn_if_gpu_is_unused(wanted: str) -> None:
    """Say why `device=auto` takes the CPU, if the machine has a GPU."""
    if wanted == "auto" and (cause := why_no_gpu()):
        log.warning("device=auto takes the CPU. %s", cause)


def _is_too_old() -> bool:
    built = map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list())))
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor < min(built, default=0)
