"""Builds the section with each verdict and its reason, as the audit stored them."""

from fu_flower.reports.blocks import Block, Cell, Note, Number, Section, Table, VerdictReason
from fu_flower.reports.descriptions import CANARY_P, TRACE, describe_metric
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.gauges import band_text, retrained_values
from fu_flower.reports.marks import Mark, model_marks
from fu_flower.reports.text import MISSING, amount, counted
from fu_flower.store.audit_metrics import RETAINED_TEST
from fu_flower.store.audit_schema import Row

_BASES = {"measured": ", by measurement", "by-construction": ", by construction", "none": ""}
_MAIN_METRICS = (TRACE, CANARY_P, "forgotten_acc", RETAINED_TEST, "mia_auc", "asr")


def reasons(evidence: Evidence) -> Section:
    """Return the section with each judged model's stored reason, and every model's verdict."""
    audit, run, marks = evidence.audit, evidence.run, model_marks(evidence)
    retrainings = counted(sum(row.role == "reference" for row in audit.rows), "retraining")
    terms = "is the client whose data is removed, and the retained clients are the others"
    if audit.subject:
        terms = "stands for the data that is removed, and the retained clients for all that stays"
    lead = Note(
        f"From here on the report is technical. The leaver {terms}. "
        "A reference, or retraining, is a model trained "
        f"without the leaver. This audit has {retrainings}, and the network is a "
        f"{run.architecture().title} for {len(run.record.classes):,} classes. Every verdict and "
        f"outcome is shown as the audit stored it, under rule {audit.rule}."
    )
    blocks: list[Block] = [lead, *(_reason(evidence, r, marks[r.id]) for r in evidence.judged)]
    for control in (row for row in audit.rows if row.role == "control"):
        text = "The control is the original with the classes masked, which erases nothing"
        blocks.append(Note(f"{text}. It must not pass, and is {control.verdict}."))
    rule = Number(audit.rule, str(audit.rule))
    rows: list[list[Cell]] = [
        [r.id, r.role, r.verdict or MISSING, r.basis, r.reason, r.model_hash or "", rule]
        for r in audit.rows
    ]
    columns = ("Model", "Role", "Verdict", "Basis", "Reason", "Hash", "Rule")
    blocks.append(
        Table("verdicts", "Every model's verdict, with the original as a control", columns, rows)
    )
    return Section("reasons", "Reasons for the verdict", blocks)


def _reason(evidence: Evidence, row: Row, mark: Mark) -> VerdictReason:
    figures = []
    for name in _MAIN_METRICS if len(evidence.judged) == 1 else ():
        if (value := row.metrics.get(name)) is not None:
            metric, before = describe_metric(name), evidence.subjects[0].metrics.get(name)
            others = {
                "retrained": band_text(retrained_values(evidence, row, name), metric.unit),
                "original": amount(before, metric.unit),
            }
            note = "\n".join(f"{who} {text}" for who, text in others.items() if text != MISSING)
            figures.append((metric.title, amount(value, metric.unit), note))
    verdict = (row.verdict or "no verdict") + _BASES[row.basis]
    return VerdictReason(row.id, mark, verdict, row.reason, figures)
