"""Sending rounds to Weights & Biases."""

import os
from typing import Any

from fu_flower.trackers.base import TrackedStage, Tracker
from fu_flower.utils.errors import BadInput

_METRICS_ONLY: dict[str, Any] = {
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


class WeightsAndBiases(Tracker):
    """Keeps a W&B run for each stage, grouped by run folder."""

    buffers = True

    def __init__(self, stage: TrackedStage) -> None:
        super().__init__(stage)
        wandb, given = _import_wandb(), os.environ.get
        self._run = wandb.init(
            id=stage.id,
            resume="allow",
            reinit="create_new",
            name=f"{given('WANDB_NAME') or stage.run}: {stage.name}",
            project=given("WANDB_PROJECT") or "fu-flower",
            group=given("WANDB_RUN_GROUP") or stage.run,
            dir=given("WANDB_DIR") or stage.folder,
            config=stage.settings,
            settings=wandb.Settings(
                symlink=False,
                finish_timeout=float(given("WANDB_FINISH_TIMEOUT") or _SECONDS_TO_UPLOAD),
                finish_timeout_raises=True,
                **_METRICS_ONLY,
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


def _import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb
