import csv

import pytest
import tomli_w
from scipy.stats import ttest_1samp
from support.methods import SMALL

import fu_flower

HEADER = "data.concentration,seed,leaver,model,role,verdict,retained_acc"
# The first seed has two leavers, and the others one.
LINES = [
    "0.1,0,a,<b>m,unlearned,forgotten,0.5",
    "0.1,0,b,<b>m,unlearned,damaged,0.7",
    "0.1,1,a,<b>m,unlearned,forgotten,0.8",
    "0.1,2,a,<b>m,unlearned,forgotten,0.85",
    "0.1,2,b,<b>m,unlearned,,",
    "0.1,0,a,reference-1,reference,forgotten,0.9",
    "0.1,0,a,reference-2,reference,forgotten,1.0",
    "0.5,0,a,<b>m,unlearned,forgotten,0.2",
]


def sweep_with(folder, *lines, encoding="utf-8"):
    (folder / "results.csv").write_text("\r\n".join(lines), encoding)
    return folder


def means_in(folder):
    with (folder / "report/means.csv").open(newline="") as file:
        return {(r["settings"], r["model"], r["measure"]): r for r in csv.DictReader(file)}


def test_leavers_are_averaged_first_and_the_interval_is_over_seeds(tmp_path):
    as_excel_saves = sweep_with(tmp_path, HEADER, *LINES, encoding="utf-8-sig")
    page = fu_flower.report(as_excel_saves).read_text()
    means = means_in(tmp_path)
    mean = means["data.concentration=0.1", "<b>m", "retained_acc"]
    low, high = ttest_1samp([0.6, 0.8, 0.85], 0).confidence_interval()
    assert [float(mean[key]) for key in ("seeds", "mean", "half_width")] == pytest.approx(
        [3, 0.75, (high - low) / 2]
    )
    family = means["data.concentration=0.1", "reference", "retained_acc"]
    assert (float(family["mean"]), family["half_width"]) == (0.95, "")
    assert all(text in page for text in ("75.0% ± 32.9", "3 forgotten, 1 damaged, 1 failed"))
    assert ("&lt;b&gt;m" in page, "<b>m" in page) == (True, False)
    assert r"75.0\% $\pm$ 32.9" in (tmp_path / "report/means-1.tex").read_text()
    assert (tmp_path / "report/means-2-retained_acc.pdf").read_bytes().startswith(b"%PDF")


def test_mixed_rules_are_pointed_out(tmp_path, no_charts):
    sweep_with(tmp_path, f"{HEADER},rule", f"{LINES[0]},1", f"{LINES[2]},2")
    assert "different rules" in fu_flower.report(tmp_path).read_text()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([HEADER], "cut short"),
        ([HEADER, LINES[0][:9]], "cut short"),
        ([HEADER.replace(",", ";"), LINES[0].replace(",", ";")], "no column 'seed'"),
        ([HEADER, LINES[0].replace("0.5", "50%")], "50%"),
        ([HEADER, LINES[0].replace("0.5", "nan")], "no figure"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, fu, lines, cause):
    status, _, err = fu("report", sweep_with(tmp_path, *lines))
    message = " ".join(err.split())
    assert (status, cause in message, "Repeat the `fu sweep`" in message) == (2, True, True)
    assert not (tmp_path / "report.html").exists()


def test_a_real_sweep_is_reported_and_can_go_on(tmp_path, fu, no_charts):
    preset, out = tmp_path / "sweep.toml", tmp_path / "out"
    grid = {"seeds": [0, 1], "leavers": [0], "methods": ["continue"]}
    preset.write_text(tomli_w.dumps(SMALL | {"audit.retrainings": 1, "sweep": grid}))
    summary = fu_flower.sweep(preset, out)
    assert fu("report", out)[0] == 0
    (printed,) = (row["means"]["retained_acc_gap"] for row in summary if row["model"] == "continue")
    reported = means_in(out)["", "continue", "retained_acc_gap"]
    assert float(reported["mean"]) == pytest.approx(printed["value"])
    assert float(reported["half_width"]) == pytest.approx(printed["half_width"])
    assert fu_flower.sweep(preset, out) == summary
