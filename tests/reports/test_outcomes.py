"""The technical sections and the tables show what the audit stored, and name its rule."""

import csv
import io
from types import SimpleNamespace

import pytest
from reports.made_up import blocks_of, edit, edit_row, made_up_run, statistic
from rich.console import Console

from fu_flower.cli.tables import research
from fu_flower.ops.sweep.results import lines_of, summary
from fu_flower.reports.blocks import Gauges, ModelTests, Table
from fu_flower.reports.sections.research import comparison
from fu_flower.reports.write import write_report
from fu_flower.settings import Settings
from fu_flower.store.audit_schema import CellComparison, MethodComparison
from fu_flower.store.records import read_json


@pytest.fixture
def run(tmp_path):
    return made_up_run(tmp_path)


@pytest.fixture
def compared(run):
    return read_json(run.path / "audit.json") | {"layers": {}, "written": 0.0}


def exported(run, name):
    with (run.path / "report" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def printed(renderable, width=120):
    file = io.StringIO()
    Console(file=file, width=width).print(renderable)
    return [line.split() for line in file.getvalue().splitlines()]


@pytest.mark.parametrize("outcome", ["within", "beyond", "unsure"])
@pytest.mark.parametrize(("rule", "field"), [(1, "tests"), (2, "statistics")])
def test_an_outcome_is_shown_as_stored(tmp_path, rule, field, outcome):
    run = made_up_run(tmp_path, rule=rule)
    tests = [statistic("retained_acc", value, outcome, 0.05, 0.01) for value in (-0.3, 0, 0.3)]
    edit_row(run, **{field: tests})
    (shown,) = blocks_of(run, "tests", ModelTests)
    assert [gauge.outcome for gauge in shown.gauges] == [outcome] * 3


@pytest.mark.parametrize(
    ("verdict", "values", "outcomes"),
    [
        ("not-forgotten", {"telling": False, "outcome": "within"}, []),
        ("not-forgotten", {"telling": False, "outcome": "beyond"}, ["beyond"]),
        ("inconclusive", {}, ["beyond", "unsure"]),
    ],
)
def test_under_rule_1_the_tests_shown_bear_on_the_verdict(tmp_path, verdict, values, outcomes):
    run = made_up_run(tmp_path, rule=1)
    edit(run.path / "audit.json", lambda audit: audit["rows"][-1]["tests"][0].update(values))
    edit_row(run, verdict=verdict)
    (shown,) = blocks_of(run, "tests", ModelTests)
    assert [gauge.outcome for gauge in shown.gauges] == outcomes
    assert len(shown.uninformative) == 2 - len(outcomes)


def test_every_statistic_is_shown_with_the_sides_that_count(run):
    names = ("retained_acc", "outputs", "relearned", "of-another-release")
    edit_row(run, statistics=[statistic(n, 0.1, "within") | {"telling": False} for n in names])
    (shown,) = blocks_of(run, "tests", ModelTests)
    zones = [gauge.lines[-1].band for gauge in shown.gauges]
    assert zones == [(-0.3, 0.3), (-0.6, 0.3), (-0.3, 0.3), (-0.3, 1.0)]
    assert shown.uninformative[-1] == "of-another-release"


def test_a_p_value_has_a_logarithmic_scale(run):
    edit_row(run, 0, {"canary_p": 1e-12})
    edit_row(run, -1, {"canary_p": 1e-3})
    gauge = blocks_of(run, "measures", Gauges)[0].gauges[1]
    assert [line.text for line in gauge.lines] == ["1e−12", "0.001"]
    assert [gauge.place(p) for p in (0, 1e-12, 1e-3, 1)] == pytest.approx([0, 0, 0.75, 1])


def test_the_exports_have_the_rule_the_trace_and_the_canaries(run, no_charts):
    edit_row(run, metrics={"canary_p": 1.5e-12})
    assert "judged under rule 2" in write_report(run).read_text("utf-8")
    assert {row["Rule"] for row in exported(run, "verdicts")} == {"2"}
    rows = {row["Measure"]: row for row in exported(run, "measures") if row["Model"] == "zerofu"}
    assert [rows["trace"][column] for column in ("Value", "Low", "High")] == ["0.5", "0.35", "0.65"]
    assert rows["canary_p"]["Value"] == "1.5e-12"
    assert "e$-$12" in (run.path / "report" / "summary.tex").read_text("utf-8")
    assert [row["Outcome"] for row in exported(run, "statistics")[-3:]] == [
        "within",
        "beyond",
        "within",
    ]
    assert not (run.path / "report" / "tests.csv").exists()


def test_a_comparison_shows_the_trace_and_the_rule(compared):
    lead, table, *_ = comparison(MethodComparison.model_validate(compared)).blocks
    assert isinstance(table, Table)
    assert str(table.rows[-1][table.columns.index("Trace")]) == "0.50"
    assert "under rule 2" in lead.text
    lines = printed(research.comparison(compared))
    assert ["zerofu", "not-forgotten", "0.50", "50.0%"] in [line[:4] for line in lines]


def test_a_narrow_terminal_gets_the_costs_in_a_table_of_their_own(compared):
    headings = [line for line in printed(research.comparison(compared), 80) if "Model" in line]
    assert headings == [
        ["Model", "Verdict", "Trace", "Retained", "Leaver", "MIA", "AUC", "DI"],
        ["Model", "Time", "Rounds", "Sent", "Stored"],
    ]


def test_a_sweep_averages_the_trace_as_a_plain_number(compared):
    lines = []
    for seed, trace in enumerate((0.4, 0.6)):
        compared["rows"][-1]["metrics"]["trace"] = trace
        cell = SimpleNamespace(place={}, settings=Settings(seed=seed))
        lines += lines_of(cell, CellComparison.model_validate(compared | {"refused": []}))
    assert {line["rule"] for line in lines} == {2}
    shown = [line[:6] for line in printed(research.sweep(summary(lines)))]
    assert ["zerofu", "2", "0.50", "±", "1.27", "50.0"] in shown
    narrow = printed(research.sweep(summary(lines)), 80)
    assert ["Model", "n", "Trace", "DI", "Time", "Verdicts"] in narrow
    ends = [line[:5] + line[-4:] for line in narrow]
    assert ["zerofu", "2", "0.50", "±", "1.27", "0.5", "s", "2", "not-forgotten"] in ends
