"""Staging the app, and starting, following and stopping it on a SuperLink, through `flwr`.

A SuperLink is identified by its name in Flower's config, which is called `link` here.
"""

import json
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w

import fu_flower
from fu_flower.runtime.environment import flower_home, quiet_environment
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, FuError, RunFailed, unknown
from fu_flower.utils.progress import log

APPS = {"serverapp": "fu_flower.server_app:app", "clientapp": "fu_flower.client_app:app"}
_SECONDS_TO_LIST = 15
_SECONDS_TO_STOP = 45
"""How long to wait for a stop. A busy ServerApp learns of it by heartbeat, within about 25 s."""


def check_connection(name: str) -> None:
    """Raise BadInput unless Flower's config has a SuperLink of this name."""
    config = flower_home() / "config.toml"
    try:
        links = tomllib.loads(config.read_text("utf-8-sig")).get("superlink", {})
    except (OSError, ValueError):
        links = {}
    names = [known for known, link in links.items() if isinstance(link, dict)]
    if name not in names:
        error = unknown("runtime", name, ["auto", "simulation", "inline", *names])
        raise BadInput(
            f"{error} SuperLinks are named in {config}. For one from `fu deploy init DIR`, "
            "first run `. DIR/connection/env`."
        )


def live_status(run: Run) -> dict[str, Any]:
    """Return `run.status()` with the sites that are `online`, if the SuperLink can be asked."""
    status, link = run.status(), str(run.record.settings["runtime"])
    if sites := [site for site in status["sites"] if site["node"]]:
        with suppress(FuError, subprocess.TimeoutExpired):
            check_connection(link)
            nodes = _flwr("supernode", "list", link, timeout=_SECONDS_TO_LIST)["nodes"]
            online = {node["node-id"] for node in nodes if node["status"] == "online"}
            for site in sites:
                site["online"] = site["node"] in online
    return status


def stage_app(parent: Path, config: Mapping[str, str]) -> Path:
    """Write an app whose run config is `config` below `parent`, and return its folder.

    It holds no code but an import, since the server and every site run what they have installed.
    """
    app = parent / "fu-flower"
    app.mkdir()
    for kind, reference in APPS.items():
        code = f"import pkgutil\n\napp = pkgutil.resolve_name({reference!r})\n"
        (app / f"installed_{kind}.py").write_text(code, encoding="utf-8")
    components = {kind: f"installed_{kind}:app" for kind in APPS}
    project = {"name": app.name, "version": fu_flower.__version__}
    project |= {"description": str(fu_flower.__doc__), "license": "Apache-2.0"}
    flower = {"app": {"publisher": app.name, "components": components, "config": dict(config)}}
    text = tomli_w.dumps({"project": project, "tool": {"flwr": flower}})
    (app / "pyproject.toml").write_text(text, encoding="utf-8")
    return app


def start_run(link: str, config: Mapping[str, str]) -> str:
    """Start the app and return Flower's run id. The bundle is the same whatever `config` holds."""
    with tempfile.TemporaryDirectory() as scratch:
        app = stage_app(Path(scratch), dict.fromkeys(config, ""))
        (values := Path(scratch, "values.toml")).write_text(tomli_w.dumps(config), "utf-8")
        return str(_flwr("run", "--run-config", str(values), str(app), link)["run-id"])


def stop_run(link: str, run_id: str) -> None:
    """Stop a run, so that its messages are never delivered. It may have ended already."""
    with suppress(RunFailed):
        _flwr("stop", run_id, link)


@contextmanager
def streaming_log(link: str, run_id: str, path: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Yield a process that appends the ServerApp's output to `path`.

    The process ends with the run, the SuperLink or the block.
    """
    with path.open("ab") as output:
        stream = subprocess.Popen(
            ["flwr", "log", run_id, link],
            env=quiet_environment() | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield stream
    except RunFailed:
        with suppress(subprocess.TimeoutExpired):
            stream.wait(10)  # The last lines say why.
        raise
    finally:
        stream.kill()
        stream.wait()


@contextmanager
def stopped_by_ctrl_c(link: str | None, run_id: str, is_busy: Callable[[], bool]) -> Iterator[None]:
    """On Ctrl-C, stop the run on `link`, if any, and wait until it has released the run's lock."""
    try:
        yield
    except KeyboardInterrupt:
        if link is not None:
            log.info("Stopping the job")
            stop_run(link, run_id)
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while is_busy() and time.monotonic() < deadline:
                time.sleep(0.1)
        raise


def _flwr(*arguments: str, timeout: float | None = None) -> dict[str, Any]:
    """Run `flwr` and return its JSON result. The last argument is the SuperLink's name."""
    command = ["flwr", *arguments, "--format", "json"]
    ended = subprocess.run(
        command,
        env=quiet_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    try:
        result: dict[str, Any] = json.loads(ended.stdout)
    except ValueError:
        result = {"error-message": ended.stderr or ended.stdout}
    if not result.get("success"):
        cause = " ".join(str(result.get("error-message")).split()).rstrip(".")
        raise RunFailed(
            f"The SuperLink {arguments[-1]} did not take the job ({cause}). "
            "See that it runs, and repeat the command."
        )
    return result
