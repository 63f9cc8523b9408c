"""Builds the report's first screen, for a reader who knows no machine learning."""

from fu_flower.reports.blocks import Block, Caveats, Facts, Note, Section, VerdictCard
from fu_flower.reports.descriptions import CANARY_P
from fu_flower.reports.evidence import Evidence, learning_warnings
from fu_flower.reports.plain_words import (
    BASES,
    HEADLINES,
    canary_sentences,
    method_sentence,
    terms_in,
    verdict_sentence,
)
from fu_flower.reports.text import counted, listing, moment, shorten
from fu_flower.reports.trace_picture import trace_picture
from fu_flower.store.audit_schema import Row

_GENERAL_CAVEATS = (
    "A verdict is evidence, not a proof or a legal finding. Another test could find more.",
    "It covers neither exported copies of the model, nor backups, nor the data itself.",
    "It is about the data as a whole, and not about any one sample or person within it.",
    "The model keeps what it learnt from other clients, even if they hold the same data.",
)


def overview(evidence: Evidence) -> Section:
    """Return what was asked and done, the verdicts, the trace, and what they cannot show."""
    audit = evidence.audit
    warnings, picture = learning_warnings(evidence.run, audit), trace_picture(evidence)
    notes = [picture.text] if isinstance(picture, Note) else []
    terms = terms_in([*notes, *warnings, *audit.limits])
    blocks: list[Block] = [
        *(Note(text, "warning") for text in _since_the_audit(evidence)),
        _asked(evidence),
        _done(evidence),
        *(_card(evidence, row) for row in evidence.judged),
        picture,
        Caveats("What the evidence cannot show", warnings, audit.limits, _GENERAL_CAVEATS, terms),
    ]
    return Section("verdict", "Summary", blocks)


def _since_the_audit(evidence: Evidence) -> list[str]:
    """Return a warning if the run's model is not the one that was audited."""
    request, latest = evidence.request, evidence.status["requests"][-1]
    if latest["id"] != request["id"]:
        return [f"This audit is of request {request['id']}. Request {latest['id']} came after it."]
    if request["hash_after"] not in (row.model_hash for row in evidence.audit.rows):
        return [
            f"This audit is not of the request's present result, made by {request['method']}. "
            "Repeat `fu audit`."
        ]
    if evidence.status["model_hash"] != request["hash_after"]:
        return ["Training has gone on since the request. The audit is of the model before that."]
    return []


def _asked(evidence: Evidence) -> Facts:
    request, clients, leavers = evidence.request, evidence.status["clients"], evidence.audit.leavers
    examples = sum(client["examples"] for client in clients if client["id"] in leavers)
    names = listing([shorten(name, 40) for name in leavers], 4)
    who = f"client {names}, one" if len(leavers) == 1 else f"clients {names}: {len(leavers):,}"
    wish = (
        f"Remove from the model the data of {who} of its {len(clients):,} data holders "
        f"({counted(examples, 'example')})."
    )
    if evidence.audit.subject:
        wish = f"Remove from the model {evidence.audit.subject}, and keep all other data."
    items = [
        ("Request", wish),
        ("Received", moment(request["received"])),
        ("Ticket", request["ticket"] or "None was given."),
    ]
    return Facts("What was asked", items)


def _done(evidence: Evidence) -> Facts:
    request = evidence.request
    how = method_sentence(request["method"], is_built_in=not request["source"])
    items = [
        ("Method", f"“{request['method']}”. {how}"),
        ("Applied", moment(request["applied"] or "The time was not recorded.")),
        ("Old copies", _purge_state(evidence)),
    ]
    return Facts("What was done", items)


def _purge_state(evidence: Evidence) -> str:
    """Return whether the earlier models, and other files made from the data, were deleted."""
    receipt = evidence.receipt
    if not (receipt and receipt["purged"]):
        if evidence.is_purged:
            return "Their deletion (the purge) has no receipt, and may be unfinished."
        return "Earlier models are not yet deleted (purged)."
    state = f"Deleted (purged) on {moment(receipt['purged'])}."
    if silent := sum(not confirmed for confirmed in receipt["sites"].values()):
        state += f" Not confirmed by {counted(silent, 'client')}."
    if evidence.request["derived"]:
        state += " Some files are left."
    return f"{state} The request's record, below, lists what remains."


def _card(evidence: Evidence, row: Row) -> VerdictCard:
    name = "The model after the removal"
    if len(evidence.judged) > 1:
        name = f"{name} ({row.id})" if row.role == "unlearned" else f"The supplied file {row.id}"
    if basis := BASES.get(row.basis):
        name += f", {basis}"
    canaries = ""
    if (p_value := row.metrics.get(CANARY_P)) is not None:
        original = evidence.subjects[0].metrics.get(CANARY_P)
        canaries = canary_sentences(p_value, original, row.verdict == "forgotten")
    meaning = verdict_sentence(row.verdict, row.basis)
    if row.verdict == "inconclusive" and not evidence.is_purged:
        meaning += " The next section says what would settle it."
    return VerdictCard(name, row.verdict or "none", HEADLINES[row.verdict], meaning, canaries)
