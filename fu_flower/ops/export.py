"""`fu export`: writing a run's current model in a format, trying it, and signing it."""

import runpy
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from fu_flower.data.reading import Choices, Reading
from fu_flower.data.unlabelled import Unlabelled
from fu_flower.models import to_classifier
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import extension_of
from fu_flower.ops.certify import Signer
from fu_flower.ops.predict import classifier, inputs_at
from fu_flower.ops.served import UNAPPLIED, as_used_by, class_names
from fu_flower.requests.versions import dump_versions
from fu_flower.serving.card import EXAMPLE, preparation, trial_files, without_paths, write_card
from fu_flower.serving.formats import FORMATS, Served, transformers_classifier
from fu_flower.store.checkpoints import files_of_export
from fu_flower.store.exports import ExportFacts, erasure_id, record_export
from fu_flower.store.failed_audits import REMEDY, failed_audits, failure_sentence
from fu_flower.store.layout import (
    EXPORTED_CLASSIFIER,
    EXPORTED_DESCRIPTION,
    EXPORTED_SIGNATURE,
    FORMAT,
    MODEL_FILE,
)
from fu_flower.store.run import Run
from fu_flower.store.signed import SignedExport, file_hash
from fu_flower.utils.errors import BadInput, FuError, describe, is_disk_full, unknown
from fu_flower.utils.files import SHARED, write_bytes, write_json
from fu_flower.utils.progress import log

_TOLERANCE = 1e-4


def export(run: Run, to: Path, client: str | None, key_path: Path | None, form: str) -> Path:
    """Write the model, its card and its example, sign their hashes, and return the weights' file.

    The files replace an earlier export only once the example has agreed with the run's model.
    """
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if to.resolve().is_relative_to(run.path.resolve() / "requests"):
        raise BadInput(f"{to} holds the run's own models. Choose another folder for --to.")
    model, label_distribution = as_used_by(run, client)
    resample = "bilinear" if model.architecture.frames else run.settings.data.resample
    served = Served(model, label_distribution, class_names(run), resample)
    key, facts = Signer(run, key_path).key(), ExportFacts.of(run, model.hash)
    about = _description(run, served, client, facts) | {"export_format": form}
    try:
        to.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=to, prefix=".", suffix=".partial") as name:
            _write(served, about, Choices.of(run.settings), scratch := Path(name))
            names = sorted(path.name for path in scratch.iterdir())
            write_json(scratch / EXPORTED_DESCRIPTION, about | {"files": names}, SHARED)
            facts.files = {name: file_hash(scratch / name) for name in names}
            signed = SignedExport.signed_by(key, export=facts.model_dump(mode="json"))
            write_bytes(scratch / EXPORTED_SIGNATURE, signed, SHARED)
            _replace_export(to, scratch)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Cannot write to {to}: {error.strerror}. Choose another --to.") from error
    finally:
        with suppress(OSError):
            to.rmdir()  # Only a refusal leaves it empty.
    try:
        record_export(run, to, facts)
    except PermissionError:
        log.warning("The run folder cannot be written to, so it has no record of this export.")
    if failed := failed_audits(run):
        log.warning("%s", " ".join([*map(failure_sentence, failed, failed.values()), REMEDY]))
    return to / FORMATS[form][1]


def _description(
    run: Run, served: Served, client: str | None, facts: ExportFacts
) -> dict[str, Any]:
    """Return the content of `model.json`."""
    model, failed = served.model, failed_audits(run)
    extension = extension_of(model.architecture)
    unapplied = [UNAPPLIED.format(run.pending.id, "its data")] if run.pending else []
    applied = {erasure_id(r.id, r.received, r.hash_before): r for r in run.record.requests}
    prepared = preparation(served.task, Choices.of(run.settings), extension.extra_tasks())
    return {
        "format": FORMAT,
        "architecture": without_paths(model.architecture.model_dump(mode="json")),
        "classes": served.classes,
        **without_paths(prepared),
        "encoder_size": None,
        "client": client,
        "shares": served.label_distribution,
        "model_hash": model.hash,
        "erasures": [
            {"id": name, "applied": (applied[name].applied or "")[:10], "is_exact": way == "exact"}
            for name, way in facts.erasures.items()
        ],
        "failed_audits": failed,
        "warnings": [*map(failure_sentence, failed, failed.values()), *unapplied],
        **dump_versions("ancestry", sorted(model.ancestry)),
    } | extension.describe()


def _write(served: Served, about: dict[str, Any], choices: Choices, folder: Path) -> None:
    """Write and try all of a format's files. PyTorch's may lack a program that fails."""
    form, model = about["export_format"], served.model
    try:
        write_json(folder / EXPORTED_DESCRIPTION, about)
        FORMATS[form][0](served, folder)
        write_card(folder, served.task, about, has_program=True)
        _try_example(served, choices, folder)
    except Exception as error:
        if isinstance(error, FuError) or is_disk_full(error):
            raise
        while error.__cause__ and isinstance(error.__cause__, Exception):
            error = error.__cause__
        cause = describe(error).splitlines()[0].removeprefix("ValueError: ")
        if form != "torch":
            others = {"torch", "onnx"} | (
                {"transformers"} if transformers_classifier(served) else set()
            )
            raise BadInput(
                f"This model cannot take --format {form}: {cause}. Use "
                f"{' or '.join(sorted(others - {form}, reverse=True))}."
            ) from error
        log.warning("There is no model.pt2, as torch.export cannot trace this model (%s).", cause)
        for path in (path for path in folder.iterdir() if path.name != EXPORTED_DESCRIPTION):
            path.unlink()
        write_card(folder, served.task, about, has_program=False)
    if form == "torch":
        named = Architecture.model_validate(about["architecture"])
        model.replace(architecture=named).save(folder / MODEL_FILE)
        if state := to_classifier(model.architecture, model.weights):
            write_bytes(folder / EXPORTED_CLASSIFIER, safetensors.torch.save(state))


def _try_example(served: Served, choices: Choices, folder: Path) -> None:
    """Raise ValueError unless the example and the run's model agree on made-up samples."""
    task, example = served.task, runpy.run_path(str(folder / EXAMPLE))["classify"]
    classify = classifier(served.model, served.label_distribution, torch.device("cpu"))
    plain = replace(choices, encoding=None, decimal="point", accept=("language",))
    with tempfile.TemporaryDirectory() as name:
        for file in trial_files(task, served.model.weights, Path(name)):
            found = [[row[name] for name in served.classes] for row in example(file)]
            if file.suffix == ".npy":
                part = Unlabelled([], {}, lambda rows, _: (task.blank_samples(len(rows)), rows))
            else:
                (part,) = inputs_at([file], task, Reading(plain), None)
            stored, rows = part.read(np.arange(len(found)), task)
            gap = np.abs(classify(part, rows, stored).softmax(dim=1).numpy() - found).max()
            if not gap <= _TOLERANCE:
                raise ValueError(f"its probabilities differ from the run's by {gap:.2g}")


def _replace_export(to: Path, scratch: Path) -> None:
    """Move the files in `scratch` to `to`, in the place of an earlier export's and of no others."""
    earlier, names = files_of_export(to), sorted(path.name for path in scratch.iterdir())
    if taken := [name for name in names if name not in earlier and (to / name).exists()]:
        raise BadInput(f"{to / taken[0]} is not from an export. Move it, or choose another --to.")
    mode = (scratch / EXPORTED_SIGNATURE).stat().st_mode
    for name in set(earlier) - set(names):
        (to / name).unlink(missing_ok=True)
    for name in sorted(names, key=lambda name: name != EXPORTED_DESCRIPTION):
        (scratch / name).chmod(mode)
        (scratch / name).replace(to / name)
