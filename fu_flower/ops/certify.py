"""`fu certify` and `fu verify`: writing a signed certificate of a request, and checking one."""

import glob
import hashlib
import json
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from platformdirs import user_config_path
from pydantic import BaseModel

from fu_flower.requests.request import Request
from fu_flower.store.artifacts import Store
from fu_flower.store.certificate import Certificate
from fu_flower.store.checkpoints import tensors_hash
from fu_flower.store.failed_audits import REMEDY, failure_sentence
from fu_flower.store.layout import AUDIT_FILE, LABELS_FILE, LEDGER_FILE, REPORT_FILES, RUN_FILE
from fu_flower.store.run import Run
from fu_flower.utils import signing
from fu_flower.utils.errors import BadInput, RunFailed, unknown
from fu_flower.utils.files import SHARED, json_bytes, write_together
from fu_flower.utils.progress import log

_FORMAT = 1
_IDENTITY = ("request", "received", "extent", "hash_before")
"""The facts by which two certificates are of one request."""
_RUNS_FILES = (RUN_FILE, AUDIT_FILE, LABELS_FILE, LEDGER_FILE, *REPORT_FILES)
_SIGNER_UNKNOWN = (
    "This shows only that the file is unchanged since it was signed. A signature shows who made it "
    "only when it is checked against a known key: get the signer's public key by a route that you "
    "trust, and name it with --key."
)


class _SignedFile(BaseModel, extra="forbid"):
    """The content of a certificate's JSON file. The signature is of all its other fields."""

    format: int
    certificate: dict[str, Any]
    page_hash: str
    public_key: str
    signature: str


def certify(run: Run, to: Path, request_id: str | None, key_path: Path | None) -> Path:
    """Write the page `to`, with the signed JSON file and the public key beside it."""
    from fu_flower.reports.certificate import certificate_page  # Late, as it brings in Matplotlib.

    facts = Certificate.of(run, _applied_request(run, request_id))
    key_path = key_path or user_config_path("fu-flower") / "certificate.key"
    if key_path.resolve().is_relative_to(run.path.resolve()):
        raise BadInput("A private key must not travel with the run folder. Name another --key.")
    _check_destination(run, to, key_path)
    _check_replaced(to, facts)
    key = signing.private_key(key_path)
    page = certificate_page(facts, signing.key_fingerprint(key.public_key())).encode()
    content = {
        "format": _FORMAT,
        "certificate": facts.model_dump(mode="json"),
        "page_hash": hashlib.sha256(page).hexdigest(),
        "public_key": key.public_key().public_bytes_raw().hex(),
    }
    signed = content | {"signature": signing.sign(key, content)}
    contents = json_bytes(signed), signing.as_pem(key.public_key()), page
    try:
        write_together(dict(zip(_files(to), contents, strict=True)), SHARED)
    except (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Cannot write {to}: {error.strerror}. Choose another --to.") from error
    if failures := _failures(facts):
        log.warning("%s", " ".join([*failures, REMEDY] if facts.failed_audits else failures))
    return to


def verify(path: Path, key_path: Path | None, model: Path | None) -> dict[str, Any]:
    """Return a certificate's facts and what was found, or raise RunFailed if a check fails."""
    signed, signer = _read(path)
    known = signing.public_key(key_path) if key_path else None
    model_hash = tensors_hash(model) if model else None
    if not signing.is_signed(signer, signed.model_dump(exclude={"signature"}), signed.signature):
        raise RunFailed(f"The signature does not hold: {path} was changed after it was signed.")
    if known and known != signer:
        raise RunFailed(f"{path} was not signed with the key in {key_path}.")
    try:
        facts = Certificate.model_validate(signed.certificate)
    except ValueError:
        raise BadInput(f"{path} is signed, but is no certificate of fu-flower's.") from None
    trusted = f"It was signed with the key in {key_path}. That shows who made it only if you know "
    trusted += "whose key that is."
    findings = [*_failures(facts), trusted if known else _SIGNER_UNKNOWN]
    findings.append(_check_pages(path, signed.page_hash))
    if model_hash:
        findings.append(_check_model(facts, model, model_hash))
    return {
        "certificate": signed.certificate,
        "key_fingerprint": signing.key_fingerprint(signer),
        "key_checked": bool(known),
        "findings": findings,
    }


def _applied_request(run: Run, request_id: str | None) -> Request:
    by_id = {request.id: request for request in run.record.requests}
    if not by_id:
        raise BadInput("There is no request to certify. Make one with `fu forget`.")
    if (request := by_id.get(request_id or list(by_id)[-1])) is None:
        raise unknown("request", str(request_id), by_id)
    if request.state == "received":
        raise BadInput(f"Request {request.id} is not applied yet. Repeat its `fu forget` first.")
    return request


def _failures(facts: Certificate) -> list[str]:
    """Return a sentence for each audit that the request's result or the current model failed."""
    verdicts = {facts.request: facts.verdict} | facts.failed_audits
    return [failure_sentence(name, v) for name, v in verdicts.items() if v and v != "forgotten"]


def _files(page: Path) -> list[Path]:
    """Return a certificate's files: the signed one, the public key and the page."""
    return [page.with_suffix(".json"), page.with_suffix(".pub"), page]


def _pages_beside(path: Path) -> list[Path]:
    """Return the pages with the stem of `path`, whatever the case of their ending."""
    pages = path.parent.glob(f"{glob.escape(path.stem)}.[hH][tT][mM][lL]")
    return sorted(page for page in pages if page.is_file())


def _check_destination(run: Run, page: Path, key_path: Path) -> None:
    """Refuse a page whose files would take the place of the key, or of one of the run's."""
    if page.suffix.lower() != ".html":
        raise BadInput(f"--to names the page, and {page} does not end in .html. Add that.")
    root = run.path.resolve()
    for path in (path.resolve() for path in _files(page)):
        if str(path).casefold() == str(key_path.resolve()).casefold():
            raise BadInput(f"{key_path} is the private key, and would be replaced. Change --to.")
        is_claimed = root in path.parents and Store(root).is_claimed(path)
        if is_claimed or (path.parent == root and path.name.casefold() in _RUNS_FILES):
            raise BadInput(f"{path} is a place for the run's own files. Choose another --to.")


def _check_replaced(page: Path, facts: Certificate) -> None:
    """Refuse to replace any file but those of an earlier certificate of the same request."""
    signed, public, _ = files = _files(page)
    if others := [p for p in _pages_beside(page) if not (page.exists() and p.samefile(page))]:
        raise BadInput(f"{others[0]} would pass for this certificate's page. Choose another --to.")
    if not (taken := [path for path in files if path.exists()]):
        return
    try:
        earlier = _read(signed)[0].certificate
        if public.exists():
            signing.public_key(public)
    except BadInput:
        names = ", ".join(map(str, taken))
        raise BadInput(f"What is in {names} is no certificate's. Choose another --to.") from None
    is_same = all(earlier.get(name) == getattr(facts, name) for name in _IDENTITY)
    if not (is_same and earlier.get("ticket") in (None, facts.ticket)):
        raise BadInput(f"{signed} certifies another request or ticket. Choose another --to.")


def _read(path: Path) -> tuple[_SignedFile, Ed25519PublicKey]:
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        signed = _SignedFile.model_validate(content, strict=True)
        signer = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed.public_key))
    except (OSError, ValueError):
        raise BadInput(
            f"{path} is missing, or is no signed certificate. Name the JSON file that `fu certify` "
            "wrote beside the page."
        ) from None
    if signed.format > _FORMAT:
        raise BadInput(f"{path} was written by a newer release. Upgrade fu-flower to check it.")
    return signed, signer


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated field, of which a reader would see a value that is not signed."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a field is repeated")
    return dict(pairs)


def _check_pages(path: Path, page_hash: str) -> str:
    if not (pages := _pages_beside(path)):
        return f"There is no {path.stem}.html beside it, so no page was checked."
    for page in pages:
        if hashlib.sha256(page.read_bytes()).hexdigest() != page_hash:
            raise RunFailed(f"{page} is not the page that was signed. Rely on {path.name} alone.")
    return f"{pages[0].name} is the page that was signed."


def _check_model(facts: Certificate, model: Path | None, model_hash: str) -> str:
    if model_hash == facts.hash_after:
        return f"{model} is the model after the removal."
    if model_hash == facts.hash_current:
        return f"{model} was the model in use at the signing. The verdict is of an earlier one."
    which = (
        "the model from before the removal" if model_hash == facts.hash_before else "another model"
    )
    raise RunFailed(f"The signature holds, but {model} is {which}.")
