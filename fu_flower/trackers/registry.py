"""The built-in trackers, which import their libraries late, and finding those of `log.to`."""

import inspect
import json
import re
from importlib.util import find_spec
from textwrap import indent
from typing import TYPE_CHECKING

from fu_flower.settings import Settings
from fu_flower.trackers import Tracker
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

from filelock import FileLock

from fu_flower.trackers import TrackedStage
from fu_flower.utils.files import cache_folder

_ID_TAG = "fu_flower.id"
_MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # Standard output is for results.
    # With MLflow's own values, a server that is down holds up training for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_times_created: Counter[Path] = Counter()
_WANDB_METRICS_ONLY: dict[str, Any] = {
    # The console and the command line name clients.
    "console": "off",
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "disable_git": True,
    "save_code": False,
}
_SECONDS_TO_UPLOAD = 120


class TensorBoard(Tracker):
    """Writes a folder of event files for each stage."""

    _writer: "SummaryWriter | None" = None

    @classmethod
    def destination(cls) -> None:
        return None

    def log(self, server_round: int, metrics: dict[str, float]) -> None:
        self._writer = self._writer or self._open(server_round)
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, server_round)
        self._writer.flush()

    def close(self, failed: bool) -> None:
        if self._writer:
            self._writer.close()

    def _open(self, first_round: int) -> "SummaryWriter":
        """Return a writer that supersedes what a killed process wrote from `first_round` on."""
        from torch.utils.tensorboard import SummaryWriter

        name = re.sub(r"\W+", "-", self.stage.name)
        folder = self.stage.folder / f"{name}-{self.stage.id[:6]}"
        is_new = not folder.exists()
        writer = SummaryWriter(str(folder), purge_step=first_round)
        if is_new:  # Indented, so that Markdown shows the values as they are.
            writer.add_text("settings", indent(json.dumps(self.stage.settings, indent=2), "    "))
        return writer


class MLflow(Tracker):
    """Keeps an MLflow run for each stage, at `MLFLOW_TRACKING_URI` or in a SQLite file."""

    def __init__(self, stage: TrackedStage) -> None:
        super().__init__(stage)
        for name, value in _MLFLOW_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        # Workers side by side would each create the database's tables, and the experiment.
        with FileLock(cache_folder() / "mlflow.lock"):
            uri = os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(stage.folder / "mlflow.db")
            self._client = MlflowClient(uri)
            experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or self._experiment_by_name()
        self._run_id = self._reopen_run(experiment) or self._create_run(experiment)
        self._held = {m.step for m in self._client.get_metric_history(self._run_id, "clients")}

    @classmethod
    def destination(cls) -> str | None:
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or _experiment_name()
        return f"{uri} {experiment}" if uri else None

    def log(self, server_round: int, metrics: dict[str, float]) -> None:
        from mlflow.entities import Metric

        if server_round not in self._held:
            now = int(time.time() * 1000)
            batch = [Metric(name, value, now, server_round) for name, value in metrics.items()]
            self._client.log_batch(self._run_id, metrics=batch, synchronous=True)

    def close(self, failed: bool) -> None:
        self._client.set_terminated(self._run_id, "FAILED" if failed else "FINISHED")

    def _experiment_by_name(self) -> str:
        if experiment := self._client.get_experiment_by_name(_experiment_name()):
            return str(experiment.experiment_id)
        artifacts = None if self.destination() else (self.stage.folder / "artifacts").as_uri()
        return str(self._client.create_experiment(_experiment_name(), artifacts))

    def _reopen_run(self, experiment: str) -> str | None:
        for run in self._client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{self.stage.id}'"):
            self._client.update_run(run.info.run_id, status="RUNNING")
            return str(run.info.run_id)
        return None

    def _create_run(self, experiment: str) -> str:
        from mlflow.entities import Param

        stage = self.stage
        tags = {_ID_TAG: stage.id, "fu_flower.run": stage.run, "fu_flower.stage": stage.name}
        if parent := os.environ.get("MLFLOW_RUN_ID"):
            tags["mlflow.parentRunId"] = parent
        run = self._client.create_run(experiment, tags=tags, run_name=f"{stage.run}: {stage.name}")
        params = [Param(key, str(value)) for key, value in stage.settings.items()]
        self._client.log_batch(run.info.run_id, params=params, synchronous=True)
        return str(run.info.run_id)


class WeightsAndBiases(Tracker):
    """Keeps a W&B run for each stage, grouped by run folder."""

    buffers = True

    def __init__(self, stage: TrackedStage) -> None:
        super().__init__(stage)
        wandb, variable = _import_wandb(), os.environ.get
        self._run = wandb.init(
            id=stage.id,
            resume="allow",
            reinit="create_new",
            name=f"{variable('WANDB_NAME') or stage.run}: {stage.name}",
            project=variable("WANDB_PROJECT") or "fu-flower",
            group=variable("WANDB_RUN_GROUP") or stage.run,
            dir=variable("WANDB_DIR") or stage.folder,
            config=stage.settings,
            settings=wandb.Settings(
                symlink=False,
                finish_timeout=float(variable("WANDB_FINISH_TIMEOUT") or _SECONDS_TO_UPLOAD),
                finish_timeout_raises=True,
                **_WANDB_METRICS_ONLY,
            ),
        )

    @classmethod
    def check(cls) -> None:
        """Refuse to start without credentials, since W&B would prompt for them in mid-training."""
        is_online = os.environ.get("WANDB_MODE") not in ("offline", "dryrun", "disabled")
        if is_online and not _import_wandb().login(prompt=False, verify=False):
            raise BadInput(
                "log.to=wandb needs an account. Run `wandb login` or set WANDB_API_KEY, or set "
                "WANDB_MODE=offline to write files alone."
            )

    @classmethod
    def destination(cls) -> str:
        """Return the server and project. Offline files count too, since they may be uploaded."""
        names = ("WANDB_MODE", "WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT")
        return " ".join(os.environ.get(name, "") for name in names)

    def log(self, server_round: int, metrics: dict[str, float]) -> None:
        self._run.log(metrics, step=server_round, commit=True)

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


TRACKERS: dict[str, tuple[type[Tracker], str]] = {
    "tensorboard": (TensorBoard, "tensorboard"),
    "mlflow": (MLflow, "mlflow-skinny"),
    "wandb": (WeightsAndBiases, "wandb"),
}
"""Each built-in tracker's class and package. Its name is also that of its library and its extra."""


def find_trackers(settings: Settings) -> dict[str, type[Tracker]]:
    """Return the classes that `log.to` names, by name. No tracker's library is imported yet.

    Raises:
        BadInput: A name is unknown, its package is missing, or it is no complete `Tracker`.
    """
    names = (name if importing.is_reference(name) else name.lower() for name in settings.log.to)
    return {name: _find(name) for name in names}


def _find(name: str) -> type[Tracker]:
    if importing.is_reference(name):
        kind = importing.load(name)
        if not (inspect.isclass(kind) and issubclass(kind, Tracker)) or inspect.isabstract(kind):
            raise BadInput(
                f"log.to={name} is not a tracker. Subclass fu_flower.trackers.Tracker, and "
                "define `log(self, server_round, metrics)`."
            )
        return kind
    if name not in TRACKERS:
        raise unknown("tracker", name, [*TRACKERS, "module:Class"])
    built_in, package = TRACKERS[name]
    if find_spec(name) is None:
        raise BadInput(
            f"log.to={name} needs a package that is not installed. Run `pip install {package}`, "
            "or give `log.to=` to go on without a tracker."
        )
    return built_in


def _experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fu-flower"


def _sqlite_uri(path: Path) -> str:
    """Return the URI of the database at `path`.

    MLflow keeps its connections for each URI until the process ends. A file that a purge deleted
    therefore needs another URI, which it gets by a second more of SQLite's busy timeout.
    """
    from sqlalchemy import URL

    _times_created[path] += not path.exists()
    query = {"timeout": str(60 + _times_created[path])}
    return URL.create("sqlite", database=str(path), query=query).render_as_string()


def _import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb
