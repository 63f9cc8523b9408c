"""Finding model files and reading their cards, which needs neither torch nor NumPy."""

import json
from pathlib import Path

from fu_flower.store.records import ModelCard
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log

_KEPT = 2


def read_card(path: Path) -> ModelCard:
    """Return the card of a model file that is whole."""
    try:
        # safetensors' own reader imports NumPy, which would take a quarter of `fu status`.
        with path.open("rb") as file:
            length, size = int.from_bytes(file.read(8), "little"), file.seek(0, 2)
            file.seek(8)
            header = json.loads(file.read(min(length, size)))
        card = header.pop("__metadata__")["fu"]
        if 8 + length + max((t["data_offsets"][1] for t in header.values()), default=0) != size:
            raise ValueError("its tensors do not end where it ends")
        return ModelCard.model_validate_json(card)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadInput(f"{path} is missing or cut short. Restore it from a backup.") from error


class Checkpoints:
    """The last two rounds of one training. The older stands in if the newer is damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, server_round: int) -> Path:
        """Return where the model after `server_round` goes."""
        return self.folder / f"round-{server_round:06d}.safetensors"

    def latest(self) -> Path | None:
        """Return the newest checkpoint that is whole."""
        for path in reversed(self._all()):
            try:
                read_card(path)
            except BadInput:
                if path.exists():
                    log.warning("%s is cut short, so the round before it is used.", path)
            else:
                return path
        return None

    def prune(self) -> None:
        """Remove older rounds, and what a killed writer left."""
        for path in (*self._all()[:-_KEPT], *self.folder.glob(".*.partial")):
            path.unlink()

    def _all(self) -> list[Path]:
        return sorted(self.folder.glob("round-*.safetensors"))
