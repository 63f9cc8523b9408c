"""Builds the report's first screen, for a reader who knows no machine learning."""

from math import isclose

from fu_flower.reports.blocks import (
    Block,
    Caveats,
    Facts,
    GaugeLine,
    Note,
    Section,
    TracePicture,
    VerdictCard,
)
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.plain_words import (
    BASES,
    HEADLINES,
    canary_sentences,
    method_sentence,
    terms_in,
    unchecked_sentence,
    verdict_sentence,
)
from fu_flower.reports.text import (
    CANARY_P,
    TRACE,
    amount,
    band_text,
    counted,
    listing,
    moment,
    shorten,
)
from fu_flower.store.audit_metrics import RETAINED_TEST, STATISTICS
from fu_flower.store.audit_schema import EquivalenceTest, Row

_SPAN = (-1.0, 1.5)
"""The scale is the same in every report, so that 0 and 1 stay apart however far out a value is."""
_TITLE = "How much of the data's influence is left (the trace)"
_ABSENT = "There is no figure for how much of the data's influence is left (the trace)."
_GENERAL_CAVEATS = (
    "A verdict is evidence, not a proof or a legal finding. Another test could find more.",
    "It covers neither exported copies of the model, nor backups, nor the data itself.",
    "The model keeps what it learnt from the data that stays, even where that is alike.",
)
_AS_A_WHOLE = "The tests are about the data as a whole, and not about any one sample within it."


def overview(evidence: Evidence) -> Section:
    """Return what was asked and done, the verdicts, the trace, and what they cannot show."""
    audit = evidence.audit
    warnings, picture = evidence.run.warnings_of(audit), _trace_picture(evidence)
    notes = [picture.text] if isinstance(picture, Note) else []
    terms = terms_in([*notes, *warnings, *audit.limits])
    is_tested = any(row.basis != "by-construction" for row in evidence.judged)
    general = (*_GENERAL_CAVEATS, *[_AS_A_WHOLE] * is_tested)
    unchecked = (
        [f"Not checked. {unchecked_sentence(evidence.unchecked)}"] if evidence.unchecked else []
    )
    blocks: list[Block] = [
        *(Note(text, "warning") for text in _stale_warnings(evidence)),
        _request_facts(evidence),
        _method_facts(evidence),
        *(_card(evidence, row) for row in evidence.judged),
        picture,
        Caveats(
            "What the evidence cannot show", warnings, audit.limits, (*unchecked, *general), terms
        ),
    ]
    return Section("verdict", "Summary", blocks)


def _stale_warnings(evidence: Evidence) -> list[str]:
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


def _request_facts(evidence: Evidence) -> Facts:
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
        ("Recorded", moment(request["received"])),
        ("Ticket", request["ticket"] or "None was given."),
    ]
    return Facts("What was asked", items)


def _method_facts(evidence: Evidence) -> Facts:
    request = evidence.request
    items = [
        ("Method", method_sentence(request["method"], is_built_in=not request["source"])),
        ("Why", request.get("reason")),
        ("Applied", moment(request["applied"] or "The time was not recorded.")),
        ("Old copies", _purge_state(evidence)),
    ]
    return Facts("What was done", [(name, text) for name, text in items if text])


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


def _trace_picture(evidence: Evidence) -> TracePicture | Note:
    """Return the picture of the models that have a trace, or a note on why none has."""
    rows = [row for row in evidence.judged if row.metrics.get(TRACE) is not None]
    if not rows:
        return Note(f"{_ABSENT} {_why_no_trace(evidence)}", "no-picture")
    lines = [_trace_line(evidence, row) for row in rows]
    caption = _caption(rows, lines)
    if len(rows) < len(evidence.judged):
        caption += " A model that is not drawn has no trace; the section “Measures” says why."
    return TracePicture(_TITLE, caption, lines, _SPAN, ("", ""))


def _trace_line(evidence: Evidence, row: Row) -> GaugeLine:
    value, interval = row.metrics[TRACE] or 0.0, row.intervals.get(TRACE)
    notes = [f"likely {band_text(interval, 'trace')}"] if interval else []
    notes += ["off the scale"] * (not _SPAN[0] <= value <= _SPAN[1])
    statistic = _statistic_shown(row)
    zone = (-statistic.margin, statistic.margin) if statistic else None
    ticks = [x for x in evidence.retrained_values(row, TRACE) if _SPAN[0] <= x <= _SPAN[1]]
    label = "This model" if len(evidence.judged) == 1 else row.id
    mark, text = evidence.marks[row.id], amount(value, "trace")
    return GaugeLine(label, mark, text, ", ".join(notes), value, interval, zone, ticks)


def _statistic_shown(row: Row) -> EquivalenceTest | None:
    """Return the statistic whose value is the row's trace."""
    tests = (test for test in row.statistics if test.metric != RETAINED_TEST)
    return next((t for t in tests if isclose(t.difference, row.metrics[TRACE] or 0.0)), None)


def _caption(rows: list[Row], lines: list[GaugeLine]) -> str:
    """Return a sentence for each thing that is drawn, and for what a reader could misread."""
    shown = _statistic_shown(rows[0]) if len(rows) == 1 else None
    other = STATISTICS.get(shown.metric) if shown else None
    sentences = {
        "The green zone is the difference that the audit tolerates.": any(x.band for x in lines),
        "The bar is the likely range (95%).": any(line.interval for line in lines),
        "The audit gives no range for this figure.": not any(line.interval for line in lines),
        "Grey ticks are models trained without the data.": any(line.ticks for line in lines),
        "Far below 0 is no better: doing unusually badly on the data reveals it too.": any(
            (line.value or 0) < (line.band[0] if line.band else 0) for line in lines
        ),
        f"The figure is from the test “{other and other.title}”.": other and not other.is_primary,
        "The picture does not show the damage.": any(row.verdict == "damaged" for row in rows),
        "The verdict does not rest on this picture.": all(
            row.basis == "by-construction" for row in rows
        ),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _why_no_trace(evidence: Evidence) -> str:
    if evidence.has_first_rule:
        why = "This audit was judged under the earlier rule (rule 1), which measured none."
        if evidence.is_purged:
            return f"{why} Its verdict is shown as given. After the purge it cannot be repeated."
        is_latest = evidence.run.requests[-1].id == evidence.audit.request
        remedy = " Repeating `fu audit` gives a trace, and a verdict under the present rule."
        return f"{why} Its verdict is shown as given.{remedy * is_latest}"
    if (parts := evidence.request.get("parts")) and not any(part["examples"] for part in parts):
        return "None of the data was trained on, so there is nothing to measure."
    if evidence.is_purged:
        return "The purge erased all figures that were measured on the data. The verdict was kept."
    if not any(row.references for row in evidence.judged):
        return "That needs models trained without the data to compare with, and there were none."
    reasons = (row.reasons.get(TRACE, "It was not measured.") for row in evidence.judged)
    return f"The audit's note says: {' '.join(dict.fromkeys(reasons))}"
