import subprocess
import sys
import warnings

import matplotlib
import pytest
from reports.made_up import HOSTILE, blocks_of, edit, edit_row, made_up_run

from fu_flower import BadInput
from fu_flower.reports.blocks import Charts, Command, Facts, Gauges, Note, Picture, VerdictReason
from fu_flower.reports.drawing import as_pdf, as_svg
from fu_flower.reports.evidence import read_evidence
from fu_flower.reports.text import amount, change
from fu_flower.reports.write import sections_of, write_report
from fu_flower.requests.request import Request, Target


@pytest.fixture
def run(tmp_path):
    return made_up_run(tmp_path)


def chart_of(run, section):
    return blocks_of(run, section, Charts)[0].charts[0]


def test_each_model_is_set_against_its_own_references(tmp_path):
    run = made_up_run(tmp_path, references=3, plain_references=2)
    gauge = blocks_of(run, "measures", Gauges)[1].gauges[0]
    assert [(line.label, line.text, line.note, line.band) for line in gauge.lines] == [
        ("original", "90.0%", "81.0% to 99.0%", (0.04, 0.05)),
        ("retrained", "4.5%", "4.0% to 5.0%", (0.04, 0.05)),
        ("zerofu", "50.0%", "45.0% to 55.0%", (0.01, 0.03)),
        ("retrained", "2.0%", "1.0% to 3.0%", (0.01, 0.03)),
    ]
    (verdict,) = blocks_of(run, "reasons", VerdictReason)
    assert verdict.figures[1][1:] == (
        "50.0%",
        "likely 45.0% to 55.0%\nretrained 1.0% to 3.0%\noriginal 90.0%",
    )


def test_a_missing_figure_has_no_row(run):
    titles = [g.title for block in blocks_of(run, "measures", Gauges) for g in block.gauges]
    assert titles
    assert "Backdoor success rate" not in titles


def test_a_failed_method_without_references_or_details_is_reported(tmp_path, no_charts):
    run = made_up_run(tmp_path, clients=("a", "b"), references=0)
    failed = {"verdict": None, "basis": "none", "metrics": {}, "reasons": {"verdict": "It failed."}}
    edit(run.path / "audit.json", lambda audit: audit["rows"][-1].update(failed))
    (tmp_path / "details" / "details.json").unlink()
    (tmp_path / "report").mkdir()
    (tmp_path / "report" / "roc.pdf").write_text("of an earlier audit")
    page = write_report(run).read_text("utf-8")
    for words in ("No verdict", "It failed.", "no retrained band", "details are missing"):
        assert words in page
    assert 'id="images"' not in page
    assert not (tmp_path / "report" / "roc.pdf").exists()


def test_an_empty_section_says_why(run):
    edit(run.path / "details/details.json", lambda d: d.update(roc={}, reasons={"roc": "Gone."}))
    assert blocks_of(run, "roc", object) == [Note("Gone.", "absent")]


def test_a_large_federation_has_small_figures_and_whole_tables(tmp_path):
    clients, classes = [str(n) for n in range(1000)], [f"class {n}" for n in range(35)]
    run = made_up_run(tmp_path, clients, classes, references=10, layers=150)
    sections = {section.name: section.blocks for section in sections_of(read_evidence(run))}
    expected = [
        ("labels", 1000, "0 (leaver)"),
        ("changes", 999, "999 clients"),
        ("layers", 150, "order"),
    ]
    for name, rows, words in expected:
        _, figure, table, *_ = sections[name]
        assert len(table.rows) == rows
        assert max(figure.charts[0].size) < 9.5
        assert words in as_svg(figure.charts[0])


def test_odd_names_and_a_users_matplotlib_settings_cause_no_warning(tmp_path, caplog):
    names = (*HOSTILE, "हिन्दी", "\x00\n", "猫" * 60)
    chart = chart_of(made_up_run(tmp_path, names, names), "labels")
    with warnings.catch_warnings(action="error"), matplotlib.rc_context({"text.usetex": True}):
        assert "猫と犬" in as_svg(chart)
        assert b"/CIDFontType2" in as_pdf(chart)
    assert caplog.messages == []


@pytest.mark.parametrize("name", ["../outside.png", "run.json", "details/absent.png"])
def test_only_a_png_within_the_run_is_shown(tmp_path, name):
    run = made_up_run(tmp_path / "run")
    (tmp_path / "outside.png").write_bytes(blocks_of(run, "images", Picture)[0].png)
    edit(run.path / "details/details.json", lambda details: details.update(contact_sheet=name))
    assert blocks_of(run, "images", Picture) == []


def test_an_audit_that_is_out_of_date_says_so_first(run):
    assert isinstance(blocks_of(run, "verdict", object)[0], Facts)
    edit_row(run, model_hash="another")
    assert "not of the request's present result" in blocks_of(run, "verdict", object)[0].text
    later = Request(id="2", received="now", method="retrain", targets=[Target(client="1")])
    run.record.requests.append(later)
    assert "Request 2 came after it" in blocks_of(run, "verdict", object)[0].text


def test_a_shell_takes_the_command_word_for_word(tmp_path):
    name = "$(echo x) 'a' " + "b" * 70
    (command,) = blocks_of(made_up_run(tmp_path, (name, "other")), "repeat", Command)
    script = f"fu() {{ printf '%s\\n' \"$@\"; }}\n{command.text}"
    words = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert words == ["run", "--out", "again", f"forget.client={name}", "forget.method=zerofu"]


def test_a_later_request_is_repeated_step_by_step(run):
    later = Request(id="2", received="now", method="retrain", targets=[Target(client="1")])
    run.record.requests.append(later)
    edit(run.path / "audit.json", lambda audit: audit.update(request="2", leavers=["1"]))
    assert blocks_of(run, "repeat", Command)[0].text.splitlines()[1:] == [
        "fu forget again --client=0 --method=zerofu",
        "fu forget again --client=1 --method=retrain",
        "fu audit again",
    ]


def test_a_damaged_or_missing_audit_names_the_remedy(run, no_charts):
    edit_row(run, role="other")
    with pytest.raises(BadInput, match=r"damaged\. Repeat `fu audit`"):
        write_report(run)
    assert not list(run.path.glob("report*"))
    (run.path / "audit.json").unlink()
    assert "says nothing of forgetting. Run <code>fu audit" in write_report(run).read_text()


def test_the_sections_come_in_order(run):
    names = " ".join(section.name for section in sections_of(read_evidence(run)))
    assert names == (
        "verdict reasons tests measures labels curves changes roc layers tsne images "
        "cost record repeat"
    )


def test_reporting_needs_no_torch(run):
    code = (
        "import sys; from fu_flower.reports import write; from fu_flower.store.run import Run; "
        "write.sections_of(write.read_evidence(Run.open(sys.argv[1]))); "
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, run.path], text=True) == "False\n"


@pytest.mark.parametrize(
    ("value", "unit", "plain", "signed"),
    [
        (0.1234, "rate", "12.3%", "+12.3"),
        (-0.0001, "rate", "0.0%", "0.0"),
        (-2.5, "number", "−2.50", "−2.50"),
        (999.7, "number", "1,000", "+1,000"),
        (-12.345, "trace", "−12.35", "−12.35"),
        (-0.001, "trace", "0.00", "0.00"),
        (1.2e-12, "p-value", "1e−12", "+1e−12"),
        (0.00042, "p-value", "0.00042", "+0.00042"),
        (2.5, "rounds", "2.5", "+2.5"),
        (9000, "seconds", "2.5 h", "+2.5 h"),
        (None, "rate", "–", "–"),
    ],
)
def test_numbers_are_written_for_readers(value, unit, plain, signed):
    assert (amount(value, unit), change(value, unit)) == (plain, signed)
