"""One patient, from the ticket to the certificate, on real SuperNodes."""

import json

import pytest
from support.clinic import Clinic
from support.federation import Deployment, needs_nginx
from support.internals import node_of
from support.runs import everything_below, model_hash, pairs

import fu_flower
from fu_flower.ridge.sums import LEVELS

pytestmark = [needs_nginx, pytest.mark.slow]

PATIENT = "Jane-Roe-000"


def test_a_patient_whose_files_are_deleted_is_forgotten_and_certified(tmp_path):
    run, page, clinic = tmp_path / "run", tmp_path / "T-1.html", Clinic(tmp_path / "clinic")
    values = {"train.rounds": 1, "forget.method": "ridge", "data.columns": "group:patient"}
    sites = {"brick": "east", "chalk": "west"}
    for row in clinic.rows:
        row[2] = {hospital: site for site, hospital in sites.items()}.get(row[2])
    clinic.rows = [row for row in clinic.rows if row[2]]
    clinic.save()
    pixels = clinic.pixels(clinic.paths(PATIENT))

    with Deployment(tmp_path, list(sites)) as deployment:
        twin = deployment.twin_settings | values | {"runtime": "inline"}
        twin |= {"data.source": clinic.folder, "data.partition": "natural"}
        twin = fu_flower.train(
            tmp_path / "twin", twin | {"data.columns": "group:patient,client:hospital"}
        )

        def write_tables():
            for site in sites:
                lines = [
                    f"{clinic.folder / r[0]},{r[1]},{r[3]}" for r in clinic.rows if r[2] == site
                ]
                table = deployment.federation.site(site) / "data/scans.csv"
                table.write_text("\n".join(["path,label,patient", *lines]))

        write_tables()
        deployment.start_server()
        deployment.start_sites()
        deployment.fu("train", *pairs(deployment.settings | values), "--out", run)
        state = deployment.federation.site("brick") / "state"
        assert all(image in everything_below(state) for image in pixels)
        clinic.delete(clinic.paths(PATIENT))
        write_tables()

        assert "group 'Nobody'" in deployment.fu("forget", run, "--group=Nobody", status=2)[1]
        deployment.fu("forget", run, f"--group={PATIENT}", "--ticket=T-1", "--force")
        deployment.fu("audit", run, "--require=forgotten")
        assert PATIENT.encode() not in everything_below(run, deployment.federation.server)
        deployment.fu("purge", run, "--yes")
        key = tmp_path / "private.key"
        deployment.fu("certify", run, "--to", page, "--key", key)
        out, _ = deployment.fu("verify", page.with_suffix(".json"), "--json")

    assert not any(secret in everything_below(run, state) for secret in (PATIENT.encode(), *pixels))
    facts = json.loads(out)["certificate"]
    assert (facts["ticket"], facts["verdict"], facts["purge"]["confirmed"]) == (
        "T-1",
        "forgotten",
        2,
    )
    assert facts["hash_after"] == model_hash(fu_flower.forget(twin, groups=PATIENT, force=True))


def test_closed_form_sites_forget_a_patient_as_if_they_had_never_come(tmp_path):
    run, clinic = tmp_path / "run", Clinic(tmp_path / "clinic", patients=90)
    values = {"train.algorithm": "ridge", "ridge.noise": 0, "forget.method": "auto"}
    sites = {"brick": "east", "chalk": "west", "paper": "north"}
    for row in clinic.rows:
        row[2] = {hospital: site for site, hospital in sites.items()}.get(row[2])
    clinic.rows = [row for row in clinic.rows if row[2]]

    with Deployment(tmp_path, list(sites)) as deployment:
        for site in sites:
            lines = [f"{clinic.folder / r[0]},{r[1]},{r[3]}" for r in clinic.rows if r[2] == site]
            table = deployment.federation.site(site) / "data/scans.csv"
            table.write_text("\n".join(["path,label,patient", *lines]))
        deployment.start_server()
        deployment.start_sites()
        given = deployment.settings | values | {"data.columns": "group:patient"}
        deployment.fu("train", *pairs(given), "--out", run)
        before = model_hash(run)
        deployment.fu("forget", run, f"--group={PATIENT}")
        deployment.fu("purge", run, "--yes")

    clinic.delete(clinic.paths(PATIENT))
    values |= {"runtime": "inline", "data.source": clinic.folder, "data.partition": "natural"}
    values |= {"data.columns": "group:patient,client:hospital"}
    fresh = fu_flower.train(tmp_path / "fresh", deployment.twin_settings | values)
    assert before != model_hash(run) == model_hash(fresh)
    counts = node_of(fresh).samples("chalk", "train")["label"].bincount()
    stored = everything_below(run, deployment.federation.server)
    assert (LEVELS * counts).numpy().tobytes() not in stored  # That is a row of the site's sums.
