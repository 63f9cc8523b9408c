"""Sending rounds to MLflow."""

import os
import time
from collections import Counter
from pathlib import Path

from filelock import FileLock

from fu_flower.trackers.base import TrackedStage, Tracker
from fu_flower.utils.files import cache_folder

_ID_TAG = "fu_flower.id"
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # Standard output is for results.
    # With MLflow's own values, a server that is down holds up training for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_times_created: Counter[Path] = Counter()


class MLflow(Tracker):
    """Keeps an MLflow run for each stage, at `MLFLOW_TRACKING_URI` or in a SQLite file."""

    def __init__(self, stage: TrackedStage) -> None:
        super().__init__(stage)
        for name, value in _ENVIRONMENT.items():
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
        if found := self._client.get_experiment_by_name(_experiment_name()):
            return str(found.experiment_id)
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
