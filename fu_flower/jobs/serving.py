"""Using a run's current model: exporting it, and classifying images or videos with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from fu_flower.data.clips import is_video, read_clip
from fu_flower.data.images import UNREADABLE, open_image, to_pixels, with_channels
from fu_flower.data.source import Pixels
from fu_flower.engine import Hardware, choose_device, infer
from fu_flower.fedsycle.encoders import open_encoder
from fu_flower.models import restore, to_classifier
from fu_flower.models.architecture import Architecture
from fu_flower.models.program import input_sizes, program
from fu_flower.store.model import Model
from fu_flower.store.records import (
    EXPORTED_CLASSIFIER,
    EXPORTED_DESCRIPTION,
    EXPORTED_PROGRAM,
    FORMAT,
)
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, describe, unknown
from fu_flower.utils.files import write_bytes, write_json
from fu_flower.utils.progress import log


def export(run: Run, to: Path, client: str | None) -> Path:
    """Write the weights, a program for plain PyTorch, and the class names and preprocessing."""
    model, shares = _as_used_by(run, client)
    architecture = model.architecture
    description = {
        "format": FORMAT,
        "architecture": architecture.model_dump(mode="json"),
        "classes": run.record.classes,
        "preprocessing": {
            "mode": "L" if architecture.channels == 1 else "RGB",
            "size": [architecture.image_size] * 2,
            "frames": architecture.frames,
            "resample": "bilinear",
            "mean": [0.5] * architecture.channels,
            "std": [0.5] * architecture.channels,
        },
        "encoder_size": architecture.encoder and architecture.encoder_size(architecture.encoder),
        "input_sizes": input_sizes(architecture),
        "client": client,
        "shares": shares,
        "model_hash": model.hash,
        "ancestry": sorted(model.ancestry),
    }
    if to.resolve().is_relative_to(run.path.resolve() / "requests"):
        raise BadInput(f"{to} holds the run's own models. Choose another folder for --to.")
    own = to_classifier(architecture, model.weights)
    try:
        model.save(to / "model.safetensors")
        _replace(to / EXPORTED_CLASSIFIER, safetensors.torch.save(own) if own else None)
        _replace(to / EXPORTED_PROGRAM, _program(model, shares))
        write_json(to / EXPORTED_DESCRIPTION, description)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Cannot write to {to}: {error.strerror}. Choose another --to.") from error
    return to / "model.safetensors"


def predict(run: Run, images: Sequence[Path], client: str | None) -> list[dict[str, Any]]:
    """Return the likeliest class of each image."""
    model, shares = _as_used_by(run, client)
    if not images:
        return []
    shape, device = (
        model.architecture,
        choose_device("cpu" if run.settings.device == "cpu" else "auto"),
    )
    samples = {"image": _read(images, shape.image_size, shape)}
    if shape.encoder:
        pixels = _read(images, shape.encoder_size(shape.encoder), shape)
        samples["content"], _ = open_encoder(shape.encoder, device).encode(pixels)
    network = Hardware(device).place(restore(model.architecture, model.weights))
    condition = {} if shares is None else {"shares": torch.tensor(shares, device=device)}
    logits = infer(lambda batch: network.logits({**batch, **condition}), samples, device)
    probabilities, labels = logits.softmax(dim=1).max(dim=1)
    return [
        {"image": str(image), "label": run.record.classes[label], "probability": probability}
        for image, label, probability in zip(
            images, labels.tolist(), probabilities.tolist(), strict=True
        )
    ]


def _program(model: Model, shares: list[float] | None) -> bytes | None:
    try:
        return program(model.architecture, model.weights, shares)
    except Exception as error:
        cause = describe(error).splitlines()[0]
        log.warning("There is no model.pt2, as torch.export cannot trace this model (%s).", cause)
        return None


def _replace(path: Path, content: bytes | None) -> None:
    """Without `content` the file goes, since it would be an earlier model."""
    if content:
        write_bytes(path, content)
    else:
        path.unlink(missing_ok=True)


def _read(files: Sequence[Path], size: int, shape: Architecture) -> torch.Tensor:
    def read(file: Path) -> Pixels:
        if not is_video(file):
            image = to_pixels(open_image(file), size, shape.channels)
            return np.stack([image] * shape.frames) if shape.frames else image
        if not shape.frames:
            raise ValueError("it is a video, and the model takes images")
        return with_channels(read_clip(file, shape.frames, size), shape.channels)

    pixels = []
    for file in files:
        try:
            pixels.append(read(file))
        except UNREADABLE as error:
            raise BadInput(f"Cannot read {file} ({describe(error)}). Check the file.") from error
    return torch.from_numpy(np.stack(pixels))


def _as_used_by(run: Run, client: str | None) -> tuple[Model, list[float] | None]:
    """Return the one network that `client` uses, and its condition if it takes one."""
    if client is not None and client not in run.members:
        if client in {known.id for known in run.record.clients}:
            raise BadInput(
                f"Client {client} has withdrawn. Choose a member, or leave out --client."
            )
        raise unknown("client", client, run.members)
    model = run.model()
    model = model.replace(weights=model.weights_for(client), students={})
    if pending := run.pending:
        log.warning(
            "Request %s is not applied yet, so this model still holds client %s.",
            pending.id,
            ", ".join(pending.leavers),
        )
    if not model.architecture.conditioned:
        return model, None
    if client is None:
        log.info(
            "This model is personalised. Without --client, all classes count as equally likely."
        )
    counts = [1] * model.architecture.classes if client is None else run.label_counts()[client]
    return model, [count / sum(counts) for count in counts]
