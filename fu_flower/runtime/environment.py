"""The environment variables for Flower's processes, with telemetry and update checks off."""

import os
import site
import sysconfig
from pathlib import Path

from fu_flower.utils.files import cache_folder

LOOPBACK_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    LOOPBACK_SWITCH: "0",  # Loopback only, on Linux too.
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
IN_MEMORY = "FU_SUPERLINK_IN_MEMORY"
"""Set for a ServerApp whose SuperLink writes no message to disk."""
FLOWERS_OWN_SUPERNODE = ("--isolation", "--ssl-", "--appio-ssl-", "--superexec-auth", "--trusted-")
"""With any of these arguments, `fu-supernode` is Flower's own, which runs the server's code."""
_RAY_MARKER = "ray_bootstrap_config.yaml"


def flower_home() -> Path:
    """Return the folder of Flower's config and state."""
    return Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr")


def flower_environment(scratch: Path) -> dict[str, str]:
    """Return the variables for a private Flower whose own files go below `scratch`."""
    folders = {"FLWR_HOME": str(scratch / "flwr"), "FU_CACHE": str(cache_folder())}
    return quiet_environment() | _home_for_ray(scratch / "home") | folders


def quiet_environment() -> dict[str, str]:
    """Return the variables for any Flower command, with this Python's scripts first on PATH."""
    variables = os.environ | QUIET
    variables["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    for name in ("NO_PROXY", "no_proxy"):
        variables[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1", "localhost"]))
    return variables


def _home_for_ray(substitute: Path) -> dict[str, str]:
    """Create a substitute home folder for Ray, and return the variables that select it.

    Ray probes cloud metadata addresses unless the home folder has a certain file, and no variable
    turns that off. The substitute has that file and links to the entries of the user's home, which
    is therefore not written to.
    """
    home = Path.home()
    if (home / _RAY_MARKER).exists():
        return {}
    substitute.mkdir()
    (substitute / _RAY_MARKER).write_text("{}\n")
    for entry in home.iterdir() if os.access(home, os.R_OK) else ():
        if entry.name != _RAY_MARKER:
            (substitute / entry.name).symlink_to(entry)
    return {
        "HOME": str(substitute),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(home / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
    }
