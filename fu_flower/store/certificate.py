"""What a certificate says of a request. It names no client, group, sample or class."""

from typing import Literal, Self

from pydantic import BaseModel

from fu_flower import __version__
from fu_flower.requests.request import Request, Scope
from fu_flower.store.audit_schema import Audit, Basis, Verdict
from fu_flower.store.checkpoints import is_intact, read_card
from fu_flower.store.erasure import derived_from
from fu_flower.store.failed_audits import failed_audits
from fu_flower.store.layout import AUDIT_FILE
from fu_flower.store.receipts import read_receipt, unsearched
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.store.tracking import trackers_outside
from fu_flower.utils.errors import BadInput

Unchecked = Literal[
    "choices",
    "pretrained",
    "server-data",
    "own-code",
    "other-ids",
    "lookalikes",
    "other-holders",
    "copies",
]


class PurgeFacts(BaseModel):
    """What a purge erased and where, and what it could not reach.

    Attributes:
        finished: When it finished, or None if it has not.
        erased: The count of each kind of file that it erased from the run folder.
        left: How many files in the run folder derive from the data now.
        sites: How many sites had to erase their copies, and `confirmed` how many did.
        cache_emptied: Whether the cache of the user who purged was emptied.
        database_scrubbed: Whether the SuperLink's messages were. None for a simulation.
        trackers: How many experiment trackers outside the run folder hold figures of its rounds.
        unsearched: How many of the user's own files and links in the run it could not judge.
    """

    finished: str | None
    erased: dict[str, int]
    left: int
    sites: int
    confirmed: int
    cache_emptied: bool = False
    database_scrubbed: bool | None
    trackers: int
    unsearched: int


class Certificate(BaseModel):
    """The facts that are signed.

    Attributes:
        extent: How much was to be erased, in a few words.
        is_built_in: Whether the method comes with fu-flower.
        verdict: The audit's, or None if the result was not audited. So are `basis` and `rule`.
        limits: What the audit could not measure, and its warnings.
        hash_current: The hash of the run's model now, which may have been trained on.
        in_ancestry: Whether that model descends from one that the data trained.
        failed_audits: The verdict of each request whose audit that model has not passed.
        away: How many retained sites were not connected for the method.
        unchecked: The ways in which the data could be in a model without fu-flower's knowledge.
    """

    issued: str
    version: str
    request: str
    ticket: str | None
    scopes: list[Scope]
    extent: str
    received: str
    applied: str | None
    method: str
    is_built_in: bool
    verdict: Verdict | None = None
    basis: Basis | None = None
    rule: int | None = None
    limits: list[str] = []
    hash_before: str | None
    hash_after: str | None
    hash_current: str
    in_ancestry: bool
    failed_audits: dict[str, Verdict] = {}
    away: int = 0
    unchecked: list[Unchecked] = []
    purge: PurgeFacts

    @classmethod
    def of(cls, run: Run, request: Request) -> Self:
        """Return the facts of an applied request, as the run folder has them now.

        Raises:
            BadInput: The current model does not match its hash.
        """
        if not is_intact(model := run.model_file()):
            raise BadInput(f"The current model, {model}, is damaged. Restore it from a backup.")
        holders = f"{len(request.holders):,} data holder{'s' * (len(request.holders) > 1)}"
        facts = cls(
            issued=now(),
            version=__version__,
            request=request.id,
            scopes=sorted(request.scopes),
            extent=f"{request.extent} at {holders}" if request.parts else f"all data of {holders}",
            is_built_in=not request.source,
            hash_current=read_card(model).hash,
            in_ancestry=run.is_in_ancestry(request),
            failed_audits=failed_audits(run),
            away=len({*request.away, *request.absent}),
            unchecked=unchecked_of(run, request),
            purge=_purge_facts(run, request),
            **request.model_dump(include=_FROM_REQUEST),
        )
        if (path := run.result_path(request).with_name(AUDIT_FILE)).exists():
            facts._take_verdict(Audit.read(path))
        return facts

    def _take_verdict(self, audit: Audit) -> None:
        for row in audit.rows:
            if row.role == "unlearned" and row.model_hash == self.hash_after:
                self.verdict, self.basis, self.rule = row.verdict, row.basis, audit.rule
                limits = (
                    "Some sites took no part in the audit." if text in audit.absences else text
                    for text in audit.limits
                )
                self.limits = [*dict.fromkeys(limits), *(audit.warnings or ())]


_FROM_REQUEST = {"ticket", "received", "applied", "method", "hash_before", "hash_after"}


def unchecked_of(run: Run, request: Request) -> list[Unchecked]:
    """Return what fu-flower cannot tell of the request's result or of the current model."""
    requests, network = run.record.requests, run.architecture()
    networks = (run.record.architecture, network)
    is_text = bool(network.task and network.task.values.get("encoder"))
    applies: dict[Unchecked, bool] = {
        "choices": not request.is_decided_again,
        "pretrained": is_text
        or any(net.pretrained or (net.encoder and net.encoder.weights) for net in networks),
        "server-data": any("server.data" in other.settings for other in requests),
        "own-code": any(other.source for other in requests),
        "other-ids": bool(request.parts),
        "lookalikes": any(c.held_out for c in run.record.clients if c.id in run.staying),
        "other-holders": bool(request.parts) and not request.anywhere,
        "copies": bool(request.leavers),
    }
    return [name for name in applies if applies[name]]


def _purge_facts(run: Run, request: Request) -> PurgeFacts:
    receipt = read_receipt(run, request)
    return PurgeFacts(
        finished=receipt["purged"] if request.state == "purged" else None,
        erased=receipt["erased"],
        left=len(derived_from(run, request)),
        sites=len(receipt["sites"]),
        confirmed=sum(map(bool, receipt["sites"].values())),
        cache_emptied=bool(receipt["cache_emptied"]),
        database_scrubbed=bool(receipt["database_scrubbed"]) if run.settings.is_remote else None,
        trackers=len(trackers_outside(run)[request.id]),
        unsearched=len(unsearched(run)),
    )
