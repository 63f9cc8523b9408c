"""`fu export`: writing a run's current model, as a client would use it."""

from pathlib import Path

import safetensors.torch

from fu_flower.models import to_classifier
from fu_flower.models.extension import extension_of
from fu_flower.models.program import program
from fu_flower.ops.certify import Signer
from fu_flower.ops.served import UNAPPLIED, as_used_by, class_names
from fu_flower.requests.versions import dump_versions
from fu_flower.store.exports import ExportFacts, record_export
from fu_flower.store.failed_audits import REMEDY, failed_audits, failure_sentence
from fu_flower.store.layout import (
    EXPORTED_CLASSIFIER,
    EXPORTED_DESCRIPTION,
    EXPORTED_FILES,
    EXPORTED_PROGRAM,
    EXPORTED_SIGNATURE,
    FORMAT,
)
from fu_flower.store.model import Model
from fu_flower.store.run import Run
from fu_flower.store.signed import SignedExport, file_hash
from fu_flower.tasks import task_of
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import SHARED, write_bytes, write_json
from fu_flower.utils.progress import log


def export(run: Run, to: Path, client: str | None, key_path: Path | None) -> Path:
    """Write the weights, a program for plain PyTorch, and the class names and preprocessing.

    Their hashes are signed, with the erasures that the model follows.
    """
    model, label_distribution = as_used_by(run, client)
    architecture, extension = model.architecture, extension_of(model.architecture)
    failed = failed_audits(run)
    failures = [failure_sentence(name, verdict) for name, verdict in failed.items()]
    unapplied = [UNAPPLIED.format(run.pending.id, "its data")] if run.pending else []
    description = {
        "format": FORMAT,
        "architecture": architecture.model_dump(mode="json"),
        "classes": class_names(run),
        **task_of(architecture).describe(extension.extra_tasks()),
        "encoder_size": None,
        "client": client,
        "shares": label_distribution,
        "model_hash": model.hash,
        "failed_audits": failed,
        "warnings": [*failures, *unapplied],
        **dump_versions("ancestry", sorted(model.ancestry)),
    } | extension.describe()
    if to.resolve().is_relative_to(run.path.resolve() / "requests"):
        raise BadInput(f"{to} holds the run's own models. Choose another folder for --to.")
    classifier, key = to_classifier(architecture, model.weights), Signer(run, key_path).key()
    facts = ExportFacts.of(run, model.hash)
    try:
        model.save(to / "model.safetensors", SHARED)
        _replace(
            to / EXPORTED_CLASSIFIER, safetensors.torch.save(classifier) if classifier else None
        )
        _replace(to / EXPORTED_PROGRAM, _program(model, label_distribution))
        write_json(to / EXPORTED_DESCRIPTION, description, SHARED)
        facts.files = {n: file_hash(to / n) for n in EXPORTED_FILES if (to / n).exists()}
        signed = SignedExport.signed_by(key, export=facts.model_dump(mode="json"))
        write_bytes(to / EXPORTED_SIGNATURE, signed, SHARED)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Cannot write to {to}: {error.strerror}. Choose another --to.") from error
    try:
        record_export(run, to, facts)
    except PermissionError:
        log.warning("The run folder cannot be written to, so it has no record of this export.")
    if failures:
        log.warning("%s", " ".join([*failures, REMEDY]))
    return to / "model.safetensors"


def _program(model: Model, label_distribution: list[float] | None) -> bytes | None:
    try:
        return program(model.architecture, model.weights, label_distribution)
    except Exception as error:
        cause = describe(error).splitlines()[0]
        log.warning("There is no model.pt2, as torch.export cannot trace this model (%s).", cause)
        return None


def _replace(path: Path, content: bytes | None) -> None:
    """Write `content` to `path`. Without content, delete the file, as it holds an earlier model."""
    if content:
        write_bytes(path, content, SHARED)
    else:
        path.unlink(missing_ok=True)
