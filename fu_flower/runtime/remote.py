"""Running a job on a SuperLink that is already there, by its name in Flower's config."""

import json
import os
import subprocess
import tempfile
import tomllib
import uuid
from pathlib import Path
from typing import Any

from fu_flower.errors import BadInput, RunFailed, unknown
from fu_flower.progress import log
from fu_flower.runtime.active import active_job
from fu_flower.runtime.environment import quiet_environment
from fu_flower.runtime.events import follow
from fu_flower.runtime.staging import stage_app
from fu_flower.store.lock import is_locked


def check_connection(name: str) -> None:
    """Refuse a name that Flower's config does not have."""
    config = Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr", "config.toml")
    try:
        links = tomllib.loads(config.read_text("utf-8-sig")).get("superlink", {})
    except (OSError, tomllib.TOMLDecodeError):
        links = {}
    names = [known for known, link in links.items() if isinstance(link, dict)]
    if name not in names:
        error = unknown("runtime", name, ["simulation", "inline", *names])
        raise BadInput(f"{error} SuperLinks are named in {config}; FLWR_HOME chooses its folder.")


def submit(job: str, link: str, run: Path) -> None:
    """Run the JSON `job` and show its progress. Ctrl-C stops it; if `fu` is killed, it goes on."""
    log.info("Sending the job to the SuperLink %s", link)
    log_file, events = run / "logs" / "flower.log", run / "logs" / f"{uuid.uuid4().hex}.events"
    events.parent.mkdir(parents=True, exist_ok=True)
    events.touch()
    try:
        with events.open("rb") as reader, log_file.open("ab") as output:
            with tempfile.TemporaryDirectory() as scratch:
                app = stage_app(Path(scratch), {"job": job, "events": str(events)})
                run_id = str(_flwr("run", str(app), link)["run-id"])
            stream = subprocess.Popen(
                ["flwr", "log", run_id, link],
                env=quiet_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

            def is_alive() -> bool:
                active = active_job(run)
                has_begun = active is not None and active.events == events
                return is_locked(run) if has_begun else stream.poll() is None

            try:
                follow(reader, is_alive, log_file)
            except KeyboardInterrupt:
                _flwr("stop", run_id, link)
                raise
            finally:
                stream.kill()
                stream.wait()
    finally:
        events.unlink(missing_ok=True)


def _flwr(*arguments: str) -> dict[str, Any]:
    command = ["flwr", *arguments, "--format", "json"]
    ended = subprocess.run(command, env=quiet_environment(), capture_output=True, text=True)
    try:
        result: dict[str, Any] = json.loads(ended.stdout)
    except ValueError:
        result = {"error-message": ended.stderr or ended.stdout}
    if not result.get("success"):
        cause = " ".join(str(result.get("error-message")).split())
        raise RunFailed(
            f"The SuperLink {arguments[-1]} did not take `flwr {arguments[0]}`: {cause} "
            "Check that it runs."
        )
    return result
