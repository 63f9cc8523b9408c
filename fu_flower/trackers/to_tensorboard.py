"""Writing rounds as TensorBoard's event files."""

import json
import re
from textwrap import indent
from typing import TYPE_CHECKING

from fu_flower.trackers.base import Tracker

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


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
