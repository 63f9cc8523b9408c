"""`fu verify`: checking a certificate, and whether a model is one in which its erasure holds."""

import hashlib
from pathlib import Path
from typing import Any

from fu_flower.ops.certify import failures_in, pages_beside
from fu_flower.store.certificate import Certificate
from fu_flower.store.checkpoints import tensors_hash
from fu_flower.store.exports import ExportFacts, erasure_id
from fu_flower.store.layout import EXPORTED_FILES, EXPORTED_SIGNATURE, MODEL_FILE
from fu_flower.store.signed import SignedCertificate, SignedExport, file_hash
from fu_flower.utils import signing
from fu_flower.utils.errors import BadInput, RunFailed

_SIGNER_UNKNOWN = (
    "This shows only that the file is unchanged since it was signed. A signature shows who made it "
    "only when it is checked against a known key: get the signer's public key by a route that you "
    "trust, and name it with --key."
)
_BEFORE = "is a model from before the erasure. Take it out of service"


def verify(path: Path, key_path: Path | None, model: Path | None) -> dict[str, Any]:
    """Return a certificate's facts and what was found, or raise RunFailed if a check fails."""
    signed = SignedCertificate.read(path)
    known = signing.public_key(key_path) if key_path else None
    if model and not model.exists():
        raise BadInput(f"{model} is missing. Name an export's folder, or a model's file.")
    if not signed.holds():
        raise RunFailed(f"The signature does not hold: {path} was changed after it was signed.")
    if known and known != signed.signer:
        raise RunFailed(f"{path} was not signed with the key in {key_path}.")
    try:
        facts = Certificate.model_validate(signed.certificate)
    except ValueError:
        raise BadInput(f"{path} is signed, but is no certificate of fu-flower's.") from None
    trusted = f"It was signed with the key in {key_path}. That shows who made it only if you know "
    trusted += "whose key that is."
    findings = [*failures_in(facts), trusted if known else _SIGNER_UNKNOWN]
    findings += _check_confirmations(facts)
    findings.append(_check_pages(path, signed.page_hash))
    if model:
        try:
            findings.append(f"{model} {_check_model(facts, signed.public_key, model)}.")
        except RunFailed as error:
            raise RunFailed(f"The signature holds, but {model} {error}.") from None
    return {
        "certificate": signed.certificate,
        "key_fingerprint": signing.key_fingerprint(signed.signer),
        "key_checked": bool(known),
        "findings": findings,
    }


def _check_confirmations(facts: Certificate) -> list[str]:
    """Return a sentence on the sites' signatures, or raise RunFailed if one does not hold."""
    if not (signed := facts.purge.confirmations if facts.purge else []):
        return []
    signers = {confirmation.signer for confirmation in signed}
    own = {name: result for name, result in facts.erasures.items() if result == facts.hash_after}
    if len(signers) < len(signed) or not all(
        any(confirmation.holds_for({name: result}) for name, result in own.items())
        for confirmation in signed
    ):
        raise RunFailed("A site's confirmation of the purge is not signed for this erasure.")
    keys = "; ".join(sorted(map(signing.signer_fingerprint, signers)))
    return [
        f"The purge bears the signatures of {len(signers)} site{'s' * (len(signers) > 1)}. "
        f"Compare their fingerprints with the federation's roster: {keys}."
    ]


def _check_pages(path: Path, page_hash: str) -> str:
    if not (pages := pages_beside(path)):
        return f"There is no {path.stem}.html beside it, so no page was checked."
    for page in pages:
        if hashlib.sha256(page.read_bytes()).hexdigest() != page_hash:
            raise RunFailed(f"{page} is not the page that was signed. Rely on {path.name} alone.")
    return f"{pages[0].name} is the page that was signed."


def _check_model(facts: Certificate, signer: str, model: Path) -> str:
    """Return what a model is, or raise RunFailed with that. Either ends a sentence on it."""
    folder = model if model.is_dir() else model.parent
    is_exported = model.is_dir() or model.name in EXPORTED_FILES
    if not (is_exported and (folder / EXPORTED_SIGNATURE).exists()):
        if model.is_dir() and not (model / MODEL_FILE).exists():
            raise RunFailed("is unknown: it is no export of fu-flower's")
        found = _check_hash(facts, tensors_hash(model / MODEL_FILE if model.is_dir() else model))
        return found + f". It is not signed, so only {MODEL_FILE} was checked" * model.is_dir()
    export = _intact_export(folder, signer)
    if export is None:  # Anyone could have signed that. Only the weights can speak for themselves.
        if model.name == MODEL_FILE:
            return _check_hash(facts, tensors_hash(model))
        raise RunFailed("is unknown: it was signed with another key than the certificate")
    results = facts.erasures
    if facts.request and not results:  # An earlier release wrote it.
        results = {
            erasure_id(facts.request, facts.received, facts.hash_before): facts.hash_after or ""
        }
    is_of_run = bool(facts.run) and facts.run == export.run
    if not export.follows(results) or not (results or is_of_run):
        if is_of_run or results.keys() & export.erasures.keys():
            raise RunFailed(_BEFORE)
        return _check_hash(facts, export.model_hash)
    if export.model_hash == facts.hash_after:
        return "is the model after the removal, and none of its files was changed"
    if not results.keys().isdisjoint(export.failed):
        raise RunFailed("follows an erasure that did not pass its audit")
    if facts.outcome == "not-held":
        return "is a model of this federation, and none of its files was changed"
    return "is a later model in which the erasure holds, and none of its files was changed"


def _intact_export(folder: Path, signer: str) -> ExportFacts | None:
    """Return what `signer` has signed of an export, or None if someone else has signed it."""
    try:
        signed = SignedExport.read(folder / EXPORTED_SIGNATURE)
        export = ExportFacts.model_validate(signed.export)
    except (BadInput, ValueError):
        raise RunFailed(f"was changed: its {EXPORTED_SIGNATURE} cannot be read") from None
    if not signed.holds():
        raise RunFailed(f"was changed: its {EXPORTED_SIGNATURE} is not as it was signed")
    for name in sorted({*EXPORTED_FILES, *(Path(name).name for name in export.files)}):
        if export.files.get(name) != (
            file_hash(folder / name) if (folder / name).is_file() else None
        ):
            raise RunFailed(f"was changed after it was exported: {name} is not as it was signed")
    return export if signed.public_key == signer else None


def _check_hash(facts: Certificate, model_hash: str) -> str:
    if model_hash == facts.hash_after:
        return "is the model after the removal"
    if model_hash == facts.hash_current:
        return "was the model in use at the signing"
    if model_hash == facts.hash_before:
        raise RunFailed(_BEFORE)
    raise RunFailed(
        "is unknown to this certificate. If it is a later model of the same run, name the whole "
        "folder that `fu export` wrote"
    )
