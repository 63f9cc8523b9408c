"""`fu ticket`: recording, listing and withdrawing."""

import json
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.runs import everything_below
from support.tables import save_csv, save_workbook

import fu_flower
from fu_flower import BadInput
from fu_flower.requests.ticket import file_stem, month_after
from fu_flower.store.folder import locked

HEADER = ["Ticket", "group", "client", "everywhere", "received", "Due", "note"]


def test_a_ticket_is_recorded_with_no_site_and_during_another_command(sites, fu):
    flags = "--ticket", "GDPR-2041", "--group", "Roe-east-03", "--received", "2020-01-31"
    with locked(sites.run):
        status, out, err = fu("ticket", "add", sites.run, *flags)
    assert (status, out, err) == (0, "Ticket GDPR-2041 is open: 1 group, due 2020-02-29.\n", "")
    (ticket,) = json.loads(fu("ticket", "list", sites.run, "--json")[1])
    assert (ticket["state"], ticket["overdue"], ticket["certificate"]) == ("open", True, None)
    assert "2020-02-29 overdue" in fu("ticket", "list", sites.run)[1]
    assert "Overdue: GDPR-2041" in fu("status", sites.run)[1]
    assert b"Roe-east-03" not in everything_below(sites.run)
    assert fu("ticket", "withdraw", sites.run, "GDPR-2041")[0] == 0
    assert (sites.ticket("GDPR-2041")["state"], sites.erase()) == ("withdrawn", {})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ticket", "T"], "names no data"),
        (["--group", "7"], "Give one --ticket"),
        (["--ticket", "A", "--ticket", "B", "--group", "7"], "Give one --ticket"),
        (["--ticket", " ", "--group", "7"], "needs your reference"),
        (["--ticket", "T", "--group", "", "--client", "east"], "is empty"),
        (["--ticket", "T", "--client", "easst"], "Did you mean 'east'"),
        (["--ticket", "T", "--class", "ill"], "fewer than two classes"),
        (["--ticket", "T", "--group", "7", "--due", "soon"], "--due is no date"),
        (["--ticket", "T", "--group", "7", "--due", "2001-01-01"], "due before"),
        (["--ticket", "T", "--client", "east", "--client", "north"], "the last client"),
        (["--ticket", "west", "--group", "7"], "for other data"),
        (["--ticket", "west", "--client", "east"], "for other data"),
    ],
)
def test_a_bad_ticket_is_refused_and_changes_nothing(ward, fu, flags, cause):
    ward.add("west", "west")
    before = everything_below(ward.run)
    status, _, err = fu("ticket", "add", ward.run, *flags)
    assert (status, cause in err) == (2, True), err
    assert everything_below(ward.run) == before


def test_a_ticket_that_is_carried_out_stays_as_it_is(ward):
    ward.add("T-1", groups=(patient := ward.patient("east", "train")))
    ward.erase()
    assert ward.add("T-1", groups=patient)["state"] == "closed"
    with pytest.raises(BadInput, match="carried out already"):
        ward.add("T-1", groups="17")
    with pytest.raises(BadInput, match="cannot be withdrawn"):
        fu_flower.withdraw_ticket(ward.run, "T-1")


@pytest.mark.parametrize(
    "form",
    [{}, {"encoding": "utf-16", "delimiter": "\t"}, {"encoding": "cp1252", "delimiter": ";"}],
)
def test_bad_rows_are_named_and_stop_no_others(ward, fu, tmp_path, form):
    rows = [
        ["Müller-1", "Roe-east-01", "", "", "13.02.2031", "", "a note"],
        ["T-2", "Roe-east-02", "south", "", "", "", ""],
        ["T-3", "17", "", "Yes", "2031-02-01", "2031-02-10", ""],
        ["", "Roe-east-04", "", "", "", "", ""],
        ["T-5", "Roe-east-05", "", "", "Roe-east-05", "", ""],
        ["T-6", "Roe-east-06", "", "", "03/04/2031", "", ""],
        ["T-7", "#N/A", "east", "", "", "", ""],
        ["T-8", "Roe-east-08", "east", "", "", "", ""],
        ["T-8", "Roe-north-08", "north", "", "", "", ""],
    ]
    table = save_csv(tmp_path / "tickets.csv", rows, HEADER, **form)
    status, out, err = fu("ticket", "add", ward.run, "--from", table)
    assert [line.partition(":")[0] for line in out.splitlines()[1:]] == [
        f"Line {n}" for n in (3, 5, 6, 7, 8)
    ]
    assert (status, "Roe" in out + err, "day or the month first" in out) == (2, False, True)
    found = {t["ticket"]: (t["extent"], t["due"]) for t in fu_flower.list_tickets(ward.run)}
    assert found == {
        "Müller-1": ("1 group", "2031-03-13"),
        "T-3": ("1 group", "2031-02-10"),
        "T-8": ("2 groups", month_after(date.today()).isoformat()),
    }
    assert fu_flower.add_tickets(ward.run, table)["recorded"] == []
    assert set(ward.erase().values()) == {"closed"}


def test_a_workbooks_numbers_and_dates_are_read(ward, tmp_path):
    rows = [[2041, 17, "east", None, datetime(2031, 5, 31)], [2042, 17.0, "west", 0, "13/04/2031"]]
    book = save_workbook(tmp_path / "t.xlsx", {"notes": [["a", "b"]], "list": [HEADER, *rows]})
    recorded = fu_flower.add_tickets(ward.run, book)["recorded"]
    assert [(t["ticket"], t["due"]) for t in recorded] == [
        ("2041", "2031-06-30"),
        ("2042", "2031-05-13"),
    ]
    assert ward.erase() == {"2041": "closed", "2042": "closed"}


def test_a_column_of_patients_under_another_name_removes_no_hospital(ward, tmp_path):
    table = save_csv(tmp_path / "t.csv", [["T", "17", "east"]], ["ticket", "patient", "client"])
    with pytest.raises(BadInput, match="no column `group`"):
        fu_flower.add_tickets(ward.run, table)
    assert fu_flower.list_tickets(ward.run) == []


@given(st.lists(st.text(min_size=1) | st.sampled_from(["a", "A", "CON", "..", "a."]), unique=True))
def test_every_ticket_gets_a_safe_file_name_of_its_own(names):
    taken = set()
    for name in names:
        stem = file_stem(name, taken)
        assert stem.lower() not in {*taken, "con"}
        assert stem.isascii()
        assert stem.replace("-", "").replace(".", "").replace("_", "a").isalnum()
        assert stem[0] not in ".-"
        taken.add(stem.lower())
    assert file_stem("GDPR-2041", ()) == "GDPR-2041"


def test_a_tickets_text_stays_text(ward, fu):
    names = ["../../up", "<script>x</script> `y`", "\x1b[31m[red]red", "v1.2", "V1.2"]
    for name in names:
        ward.add(name, groups="Nobody")
    status, out, _ = fu("erase", ward.run, "--to", ward.to, "--yes")
    assert (status, "\x1b" in out, "[red]red" in out) == (0, False, True)
    assert len(list(ward.to.glob("*.html"))) == len(list(ward.to.glob("*.json"))) == len(names)
    assert [ward.facts(name)["ticket"] for name in names] == names
    assert b"<script>x" not in b"".join(page.read_bytes() for page in ward.to.glob("*.html"))


def test_the_status_is_one_screen_after_hundreds_of_tickets(ward, fu, tmp_path):
    for n in range(5):
        ward.add(f"first {n}", groups=f"Roe-east-{n:02d}")
        fu_flower.export(ward.run, tmp_path / f"model-{n}")
        ward.erase()
    rows = [[f"T-{n}", f"Nobody-{n}", "2020-01-01"] for n in range(300)]
    fu_flower.add_tickets(
        ward.run, save_csv(tmp_path / "t.csv", rows, ["ticket", "group", "received"])
    )
    out = fu("status", ward.run)[1]
    assert len(out.splitlines()) <= 30
    assert "Tickets: 5 closed, 300 open" in out
