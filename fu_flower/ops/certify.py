"""`fu certify`: writing a signed certificate of a request or a ticket."""

import hashlib
import os
from itertools import product
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fu_flower.store.artifacts import Store
from fu_flower.store.certificate import Certificate, Certificates
from fu_flower.store.failed_audits import REMEDY, failure_sentence
from fu_flower.store.layout import OWN_FILES
from fu_flower.store.run import Run
from fu_flower.store.signed import SignedCertificate
from fu_flower.store.ticket_states import TicketStates
from fu_flower.store.tickets import TicketBook
from fu_flower.utils import signing
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import SHARED, write_together
from fu_flower.utils.progress import log

_ENDINGS = ["." + "".join(letters) for letters in product(*zip("html", "HTML", strict=True))]


def certify(run: Run, to: Path, name: str | None, key_path: Path | None) -> Path:
    """Write the page `to` on the request or the ticket of that name, with its signed files."""
    states = TicketStates(run)
    ticket, certificates = states.book.tickets.get(name or ""), Certificates(run, states)
    if ticket and ticket.outcome in ("closed", "not-held") and not states.own_request(ticket):
        facts = certificates.of_ticket(ticket)
    else:
        if (request := run.request(name)).state == "received":
            raise BadInput(f"Request {request.id} is not applied yet. Repeat its command first.")
        ticket = ticket or states.book.tickets.get(request.ticket or "")
        facts = certificates.of_ticket(ticket) if ticket else certificates.of_request(request)
    Signer(run, key_path).write(facts, to)
    if failures := failures_in(facts):
        log.warning("%s", " ".join([*failures, REMEDY] if facts.failed_audits else failures))
    return to


def name_organisation(run: Run, name: str | None) -> None:
    """Record who issues the run's certificates from now on, if a name is given."""
    if name is not None:
        with TicketBook.editing(run.path) as book:
            book.organisation = name.strip() or None


class Signer:
    """Signs for a run with the private key in a file, which by default is the user's own."""

    def __init__(self, run: Run, key_path: Path | None) -> None:
        self._root, self._path = run.path.resolve(), key_path or signing.default_key_path()
        self._key: Ed25519PrivateKey | None = None
        if self._path.resolve().is_relative_to(self._root):
            raise BadInput("A private key must not travel with the run folder. Name another --key.")

    def key(self) -> Ed25519PrivateKey:
        """Return the key, which is made on first use."""
        self._key = self._key or signing.private_key(self._path)
        return self._key

    def write(self, facts: Certificate, to: Path) -> None:
        """Write the page `to`, with the signed JSON file and the public key beside it."""
        from fu_flower.reports.certificate import certificate_page  # Late, for Matplotlib.

        self.check_destination(to)
        _check_replaced(to, facts)
        public = self.key().public_key()
        page = certificate_page(facts, signing.key_fingerprint(public)).encode()
        content, page_hash = facts.model_dump(mode="json"), hashlib.sha256(page).hexdigest()
        signed = SignedCertificate.signed_by(self.key(), certificate=content, page_hash=page_hash)
        try:
            contents = signed, signing.as_pem(public), page
            write_together(dict(zip(_files(to), contents, strict=True)), SHARED)
        except (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise BadInput(f"Cannot write {to}: {error.strerror}. Choose another --to.") from error

    def check_destination(self, page: Path) -> None:
        """Refuse a page that cannot be written, or would replace the key or a run's file."""
        if page.suffix.lower() != ".html":
            raise BadInput(f"--to names the page, and {page} does not end in .html. Add that.")
        root, key = self._root, str(self._path.resolve()).casefold()
        for path in (path.resolve() for path in _files(page)):
            if str(path).casefold() == key:
                raise BadInput(
                    f"{self._path} is the private key, and would be replaced. Change --to."
                )
            is_claimed = root in path.parents and Store(root).is_claimed(path)
            if is_claimed or (path.parent == root and path.name.casefold() in OWN_FILES):
                raise BadInput(f"{path} is a place for the run's own files. Choose another --to.")
        nearest = next(folder for folder in page.absolute().parents if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise BadInput(f"Cannot write {page} into {nearest}. Choose another --to.")


def failures_in(facts: Certificate) -> list[str]:
    """Return a sentence for each audit that the request's result or the current model failed."""
    verdicts = {facts.request or "": facts.verdict} | facts.failed_audits
    return [failure_sentence(name, v) for name, v in verdicts.items() if v and v != "forgotten"]


def pages_beside(path: Path) -> list[Path]:
    """Return the pages with the stem of `path`, whatever the case of their ending."""
    return [page for page in map(path.with_suffix, _ENDINGS) if page.is_file()]


def _files(page: Path) -> list[Path]:
    """Return a certificate's files: the signed one, the public key and the page."""
    return [page.with_suffix(".json"), page.with_suffix(".pub"), page]


def _check_replaced(page: Path, facts: Certificate) -> None:
    """Refuse to replace any file but those of an earlier certificate of the same request."""
    signed, public, _ = files = _files(page)
    if others := [p for p in pages_beside(page) if not (page.exists() and p.samefile(page))]:
        raise BadInput(f"{others[0]} would pass for this certificate's page. Choose another --to.")
    if not (taken := [path for path in files if path.exists()]):
        return
    try:
        earlier = SignedCertificate.read(signed).certificate
        if public.exists():
            signing.public_key(public)
    except BadInput:
        names = ", ".join(map(str, taken))
        raise BadInput(f"What is in {names} is no certificate's. Choose another --to.") from None
    is_same = all(earlier.get(name) == getattr(facts, name) for name in ("request", "hash_before"))
    is_same &= earlier.get("run", facts.run) == facts.run
    if not (is_same and earlier.get("ticket") in (None, facts.ticket)):
        raise BadInput(f"{signed} certifies another request or ticket. Choose another --to.")
