"""Describes the state of a run, as `fu status` prints it."""

from collections import Counter
from typing import Any

from fu_flower.store.audit_schema import AUDIT_FILE, Audit, Verdict
from fu_flower.store.checkpoints import read_card
from fu_flower.store.contacts import read_contacts
from fu_flower.store.erasure import derived_from
from fu_flower.store.folder import RunFolder
from fu_flower.store.records import FORMAT, Request


def status(run: RunFolder) -> dict[str, Any]:
    """Return the model, the clients, and each request with what still derives from its leavers."""
    path = run.model_path()
    card = read_card(path) if path else None
    ancestry = card.ancestry if card else []
    return {
        "format": FORMAT,
        "rounds": card.rounds if card else 0,
        "planned_rounds": run.record.settings["train.rounds"],
        "model_hash": card and card.hash,
        "ancestry": ancestry,
        "architecture": run.architecture().model_dump(mode="json"),
        "classes": run.record.classes,
        "clients": [client.model_dump(exclude={"digest"}) for client in run.record.clients],
        "sites": _sites(run),
        "requests": [
            request.model_dump(mode="json")
            | {
                "verdict": verdict(run, request),
                "in_ancestry": run.is_in_ancestry(request),
                "derived": Counter(file.kind for file in derived_from(run, request)),
            }
            for request in run.record.requests
        ],
    }


def _sites(run: RunFolder) -> list[dict[str, Any]]:
    """Return what was last heard from each real site. The run does not know who is `online`."""
    if run.record.settings["runtime"] in ("simulation", "inline"):
        return []
    fields = "online", "node", "last_seen", "version", "withholds", "error", "error_time"
    contacts = read_contacts(run.path)
    sites = dict.fromkeys([*(client.id for client in run.record.clients), *contacts])
    return [{"id": site} | dict.fromkeys(fields) | contacts.get(site, {}) for site in sites]


def verdict(run: RunFolder, request: Request) -> Verdict | None:
    """Return the audit's verdict on the request's present result, if it has one."""
    if request.folder is None or not (path := run.path / request.folder / AUDIT_FILE).exists():
        return None
    return next((row.verdict for row in Audit.read(path).rows if row.role == "unlearned"), None)
