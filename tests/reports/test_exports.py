import csv
import io
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports.made_up import HOSTILE

from fu_flower.reports.blocks import Number, Table
from fu_flower.reports.exports import as_csv, as_latex

WORDS = {
    "textbackslash": "\\",
    "textasciicircum": "^",
    "textasciitilde": "~",
    "textless": "<",
    "textgreater": ">",
    "textbar": "|",
    "textasciigrave": "`",
}
TOKEN = re.compile(r"\\(text\w+)\{\}|\\([#$%&_{}])|\{([][*]?)\}|([^][*\\#$%&_{}^~<>|`])")


def typeset(source):
    """Return what TeX prints for a cell. Anything in it that TeX would act on is an error."""
    tokens = list(TOKEN.finditer(source))
    assert "".join(token[0] for token in tokens) == source
    assert "--" not in source
    return "".join(WORDS.get(token[1]) or token[token.lastindex] for token in tokens)


def latex_rows(text):
    lines = (line.removesuffix(r" \\") for line in text.split("\n") if line.endswith(r" \\"))
    return [[typeset(cell) for cell in line.split(" & ")] for line in lines if line[0] != "%"]


def csv_rows(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def exported(run, name):
    return (run.path / "report" / name).read_text("utf-8")


def one_cell(cell):
    return Table("name", "Title", ("First", "Second"), [["row", cell]])


def test_names_stay_text_in_csv(hostile):
    head, *body = csv_rows(exported(hostile, "labels.csv"))
    guarded = [f"'{name}" if name in ("=1+1", '@a,"b"', "-2+3") else name for name in HOSTILE]
    assert head == ["Client", *guarded]
    assert sorted(row[0] for row in body) == sorted(guarded)


def test_names_stay_text_in_latex(hostile):
    head, *body = latex_rows(exported(hostile, "labels.tex"))
    assert head == ["Client", *HOSTILE]
    assert sorted(row[0] for row in body) == sorted(HOSTILE)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\tx", "\r=1", " =1", "＝1"])
def test_a_formula_is_marked_as_text(name):
    assert csv_rows(as_csv(one_cell(name)))[1] == ["row", f"'{name}"]


def test_csv_holds_numbers_in_full_and_leaves_missing_ones_empty(hostile):
    assert csv_rows(as_csv(one_cell(Number(-1 / 3, "−33.3"))))[1] == ["row", repr(-1 / 3)]
    rows = {(row[0], row[1]): row[2:] for row in csv_rows(exported(hostile, "measures.csv"))}
    assert rows["forgotten_acc", "zerofu"] == ["0.5", "0.45", "0.55", ""]
    assert rows["asr", "zerofu"] == ["", "", "", "Train with `audit.backdoor=true`."]


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_any_name_comes_back_from_latex(name):
    assert latex_rows(as_latex(one_cell(name)))[1] == ["row", name]


def test_what_no_file_can_hold_is_replaced():
    table = one_cell("a\x00b\udc80c\u202ed\n\ne")
    assert csv_rows(as_csv(table))[1][1] == "a\ufffdb\ufffdc\ufffdd\n\ne"
    assert latex_rows(as_latex(table))[1][1] == "a?b?c?d e"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_every_table_compiles(hostile, tmp_path):
    tables = "\n".join(path.read_text("utf-8") for path in hostile.path.glob("report/*.tex"))
    assert r"\begin{longtable}" in tables
    latin = re.sub("[猫と犬]", "", tables)
    start = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{latin}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout.decode(errors="replace")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on PATH")
def test_names_stay_text_in_a_pdf_figure(hostile):
    command = ["pdftotext", "-raw", hostile.path / "report" / "domain-changes.pdf", "-"]
    lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    assert {"<b>x</b>", r"$\frac{1}$", r"\input{x}", "[732B][3068][72AC]"} <= set(lines)
