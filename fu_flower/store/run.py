"""The run that the public functions take and return, and its state as `fu status` prints it."""

from typing import Any

from fu_flower.settings.schema import LOCAL_RUNTIMES
from fu_flower.store.contacts import read_contacts
from fu_flower.store.erasure import count_derived
from fu_flower.store.exports import listed_exports
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import FORMAT
from fu_flower.store.ticket_states import TicketStates


class Run(RunFolder):
    """A run folder that can also describe its state. Get one with `Run.open(path)`."""

    def status(self) -> dict[str, Any]:
        """Describe the current model, the clients, the requests, the tickets and the exports.

        Returns:
            What `fu status --json` prints.

        Raises:
            BadInput: A file of the run is damaged, or a newer release wrote it.
        """
        card = self.card() if self.model_path() else None
        derived, in_ancestry = count_derived(self), self.in_ancestry()
        states = TicketStates(self)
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
                    "is_exact": self.is_exact(request),
                    "in_ancestry": request.id in in_ancestry,
                    "derived": derived[request.id],
                }
                for request in self.record.requests
            ],
            "tickets": list(map(states.listed, states.book.tickets.values())),
            "exports": listed_exports(self),
        }

    def _sites(self) -> list[dict[str, Any]]:
        """Return what was last heard from each real site. The run does not know who is `online`."""
        if self.record.settings["runtime"] in LOCAL_RUNTIMES:
            return []
        fields = "online", "node", "last_seen", "version", "withholds", "error", "error_time"
        contacts = read_contacts(self.path)
        sites = dict.fromkeys([*(client.id for client in self.record.clients), *contacts])
        return [{"id": site} | dict.fromkeys(fields) | contacts.get(site, {}) for site in sites]
