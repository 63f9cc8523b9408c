"""A year at four hospitals, with tickets of every kind."""

import random

import pytest
import year

import fu_flower
from fu_flower import RunFailed


def made_up():
    draw = random.Random(0)
    rows = ([draw.gauss(0, 1) for _ in year.HEART[1:]] for _ in range(4 * 72))
    labelled = [[*map(str, row), "disease" if row[0] > row[1] else "healthy"] for row in rows]
    sites = year.FIRST, year.AWAY, year.LEAVER, year.NEWCOMER
    return {site: labelled[n::4] for n, site in enumerate(sites)}


@pytest.mark.parametrize("way", ["SGD", "Closed form"])
@pytest.mark.parametrize("data", ["made up", pytest.param("heart", marks=pytest.mark.slow)])
def test_every_ticket_ends_and_every_certificate_stays_true(
    request, tmp_path, way, data, monkeypatch
):
    if data == "heart":
        patients = year.heart(request.getfixturevalue("real_data") / "heart_disease")
        played = year.Year(tmp_path, patients, year.WAYS[way])
    else:
        monkeypatch.setattr(year, "MONTHLY_ROUNDS", 1)
        monkeypatch.setattr("fu_flower.serving.formats.program", lambda *_: None)
        played = year.Year(tmp_path, made_up(), year.WAYS[way] | {"train.rounds": 1})
    played.play()

    tickets = {ticket["ticket"]: ticket for ticket in fu_flower.list_tickets(played.run)}
    others = {"nobody": "not-held", "second thoughts": "withdrawn"}
    assert {n: t["state"] for n, t in tickets.items()} == dict.fromkeys(tickets, "closed") | others
    assert len(tickets) == 14
    changed = 0
    for ticket in (ticket for ticket in tickets.values() if ticket["certificate"]):
        signed = ticket["certificate"].removesuffix(".html") + ".json"
        facts = fu_flower.verify(signed, model=played.exports[-1])["certificate"]
        if facts["method"] not in (None, "none"):
            changed += 1
            with pytest.raises(RunFailed, match="from before the erasure"):
                fu_flower.verify(signed, model=played.exports[0])
    assert changed >= 7
    stale = [export["stale"] for export in fu_flower.status(played.run)["exports"]]
    assert stale == [True] * 11 + [False] * 2
    assert sorted(fu_flower.Run.open(played.run).members) == [year.FIRST, year.AWAY, year.NEWCOMER]
