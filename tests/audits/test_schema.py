"""The audit's files go through one schema, and a purge redacts them by its declarations."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fu_flower import BadInput
from fu_flower.requests.versions import ErasedData
from fu_flower.store.audit_metrics import LEAVER, METRICS, Metric
from fu_flower.store.audit_schema import (
    ERASED,
    Audit,
    ComparedRow,
    Details,
    MethodComparison,
    Row,
)
from fu_flower.store.erasure import redact

STORED = Path(__file__).parents[1] / "formats" / "1"


@pytest.fixture
def audit():
    return Audit.read(STORED / "applied" / "audit.json")


def canonical(path):
    """Return the fields that format 1 had, as JSON. Unlike equal values, this tells 1 from 1.0."""
    added = ("format", "absences", "divided", "rule", "statistics", "same_start")

    def without_added(fields):
        kept = {name: value for name, value in fields.items() if (name, value) != ("tests", [])}
        return {name: value for name, value in kept.items() if name not in added}

    return json.dumps(json.loads(path.read_bytes(), object_hook=without_added), sort_keys=True)


@pytest.mark.parametrize(
    ("name", "schema"),
    [("audit.json", Audit), ("comparison.json", MethodComparison), ("details.json", Details)],
)
def test_a_stored_file_is_written_back_with_the_same_fields_and_values(name, schema, tmp_path):
    paths = list(STORED.rglob(name))
    assert paths
    for path in paths:
        schema.read(path).write(tmp_path / name)
        assert canonical(tmp_path / name) == canonical(path)


def test_a_damaged_comparison_names_the_command_that_writes_it():
    with pytest.raises(BadInput, match="Repeat `fu compare`"):
        MethodComparison.read(STORED / "applied" / "audit.json")


def test_redaction_gives_the_stored_purged_audit(audit, tmp_path):
    redact(audit, ErasedData(clients=audit.leavers), []).write(tmp_path / "audit.json")
    assert canonical(tmp_path / "audit.json") == canonical(STORED / "purged" / "audit.json")


def test_every_field_of_a_row_must_say_how_it_is_redacted():
    class Extended(Row):
        scores: tuple[float, ...] = ()

    assert ComparedRow.redactions().keys() == ComparedRow.model_fields.keys()
    with pytest.raises(TypeError, match=r"Extended\.scores"):
        Extended.redactions()


def test_what_is_shown_as_the_leavers_is_declared_so():
    declared = {name for name, metric in METRICS.items() if metric.describes == LEAVER}
    shown = {name for name, metric in METRICS.items() if metric.group in ("leaver", "membership")}
    assert shown <= declared


@pytest.mark.parametrize(
    ("name", "describes", "is_erased"),
    [("canary_p", "leaver", True), ("mia_of_retained", "other", False), ("unknown", None, True)],
)
def test_a_new_metric_is_redacted_by_its_declaration(
    audit, monkeypatch, name, describes, is_erased
):
    if describes:
        monkeypatch.setitem(METRICS, name, Metric(name, describes, "weights", "rate", ""))
    audit.rows[0].metrics[name], audit.rows[0].intervals[name] = 0.5, (0.4, 0.6)
    row = redact(audit, ErasedData(clients=audit.leavers), []).rows[0]
    left = row.metrics[name], row.intervals.get(name), row.reasons.get(name)
    assert left == ((None, None, ERASED) if is_erased else (0.5, (0.4, 0.6), None))


def test_a_client_that_leaves_later_is_taken_out_of_an_earlier_audit(audit):
    before = audit.rows[-1]
    before.domain_changes = {"photo": 0.1, "sketch": 0.2}
    assert list(before.client_changes) == ["0", "2"]
    redacted = redact(audit, ErasedData(clients={"2"}), ["sketch"])
    after = redacted.rows[-1]
    assert (list(after.client_changes), after.domain_changes) == (["0"], {"photo": 0.1})
    assert (after.metrics, after.tests) == (before.metrics, before.tests)
    assert redacted.derives_from == ["0", "1"]


def test_reading_an_audit_imports_nothing_heavy(tmp_path):
    run = shutil.copytree(STORED / "applied", tmp_path / "run")
    command = [sys.executable, "-X", "importtime", "-m", "fu_flower", "status", run]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert not imported & {"numpy", "torch"}
