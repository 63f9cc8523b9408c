"""The run that the public functions take and return, and its state as `fu status` prints it."""

from typing import Any

from fu_flower.requests.request import Request
from fu_flower.store.audit_schema import Audit, Verdict
from fu_flower.store.contacts import read_contacts
from fu_flower.store.erasure import count_derived
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import AUDIT_FILE, FORMAT


class Run(RunFolder):
    """A run folder that can also describe its state. Get one with `Run.open(path)`."""

    def status(self) -> dict[str, Any]:
        """Describe the current model, the clients and the erasure requests.

        Returns:
            What `fu status --json` prints.

        Raises:
            BadInput: A file of the run is damaged, or a newer release wrote it.
        """
        card = self.card() if self.model_path() else None
        derived, in_ancestry = count_derived(self), self.in_ancestry()
        return {
            "format": FORMAT,
            "rounds": card.rounds if card else 0,
            "planned_rounds": self.record.settings["train.rounds"],
            "model_hash": card and card.hash,
            "ancestry": list(map(str, card.ancestry if card else ())),
            "architecture": self.architecture().model_dump(mode="json"),
            "classes": self.record.classes,
            "clients": [client.model_dump(exclude={"digest"}) for client in self.record.clients],
            "sites": self._sites(),
            "requests": [
                request.model_dump(mode="json")
                | {
                    "verdict": self.verdict(request),
                    "in_ancestry": request.id in in_ancestry,
                    "derived": derived[request.id],
                }
                for request in self.record.requests
            ],
        }

    def verdict(self, request: Request) -> Verdict | None:
        """Return the audit's verdict on the request's present result, if it has one."""
        if request.folder is None or not (path := self.path / request.folder / AUDIT_FILE).exists():
            return None
        return next((row.verdict for row in Audit.read(path).rows if row.role == "unlearned"), None)

    def _sites(self) -> list[dict[str, Any]]:
        """Return what was last heard from each real site. The run does not know who is `online`."""
        if self.record.settings["runtime"] in ("simulation", "inline"):
            return []
        fields = "online", "node", "last_seen", "version", "withholds", "error", "error_time"
        contacts = read_contacts(self.path)
        sites = dict.fromkeys([*(client.id for client in self.record.clients), *contacts])
        return [{"id": site} | dict.fromkeys(fields) | contacts.get(site, {}) for site in sites]
