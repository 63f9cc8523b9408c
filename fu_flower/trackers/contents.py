"""What a tracker is told of a stage and of its rounds. Nothing here names or describes a client."""

import json
from pathlib import PurePosixPath

from fu_flower.settings import Flat, Settings, training_values
from fu_flower.store.layout import CONTINUED
from fu_flower.store.metrics import Line

_SENT = ("loss", "val_acc_before", "val_acc", "kept_round", "seconds", "bytes")


def stage_name(line: Line) -> str:
    """Return a name that tells a round's stage from the run's other stages."""
    label, parts = str(line["stage"]), PurePosixPath(line["folder"]).parts
    if parts[0] not in ("requests", "comparisons"):
        return f"{label} {line['replicate']}" if "replicate" in line else label
    if parts[-1] == CONTINUED:
        return f"train after request {parts[1]}"
    if label == "recovery":
        label = f"{parts[2].rpartition('-')[0]} recovery"
    return f"request {parts[1]} {label}" if parts[0] == "requests" else f"compare {label}"


def stage_settings(settings: Settings, method: str | None = None) -> Flat:
    """Return the settings that shape training, and the options of a built-in `method`."""
    shared = {k: v for k, v in training_values(settings).items() if k != "audit.backdoor-clients"}
    options = json.loads(settings.method_options)
    return shared | {k: v for k, v in options.items() if k.partition(".")[0] == method}


def is_one_clients(line: Line) -> bool:
    """Return whether a round's figures are those of a single client, so that it is not sent."""
    return len(line["clients"]) < 2


def round_metrics(line: Line) -> dict[str, float]:
    """Return a round's figures. A method's own are left out, since they may describe a client."""
    figures = {name: float(line[name]) for name in _SENT if name in line}
    return figures | {"clients": float(len(line["clients"]))}
