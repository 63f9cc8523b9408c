"""One `fu erase` on real SuperNodes."""

import json

import pytest
from support.federation import Deployment, needs_nginx
from support.runs import everything_below, pairs

pytestmark = [needs_nginx, pytest.mark.slow]


def test_one_command_closes_the_tickets(tmp_path):
    run, to, patient = tmp_path / "run", tmp_path / "certificates", "Roe-brick-03"
    with Deployment(tmp_path, ["brick", "chalk"]) as deployment:
        for site in deployment.sites:
            data = deployment.federation.site(site) / "data"
            scans = enumerate(sorted(data.rglob("*.png")))
            rows = (f"{path},{path.parent.name},Roe-{site}-{n % 15:02d}" for n, path in scans)
            (data / "scans.csv").write_text("\n".join(["path,label,patient", *rows]))
        deployment.start_server()
        deployment.start_sites()
        values = {"train.rounds": 1, "forget.method": "auto", "data.columns": "group:patient"}
        deployment.fu("train", *pairs(deployment.settings | values), "--out", run)
        deployment.fu("ticket", "add", run, "--ticket=T-0", "--group=Nobody")
        everyone = [f"--group=Roe-brick-{n:02d}" for n in range(3, 7)]
        deployment.fu("erase", run, "--ticket=T-1", *everyone, "--to", to, "--yes")
        deployment.fu("export", run, "--to", tmp_path / "model")
        out, _ = deployment.fu("verify", to / "T-1.json", "--model", tmp_path / "model", "--json")
        listed = json.loads(deployment.fu("ticket", "list", run, "--json")[0])
        assert patient.encode() not in everything_below(run, to, deployment.federation.server)

    facts = json.loads(out)["certificate"]
    assert (facts["method"], facts["verdict"]) == ("retrain", "forgotten")
    assert (facts["purge"]["confirmed"], facts["purge"]["left"]) == (2, 0)
    assert (len(facts["purge"]["confirmations"]), facts["purge"]["database_scrubbed"]) == (2, True)
    assert [ticket["state"] for ticket in listed] == ["not-held", "closed"]
