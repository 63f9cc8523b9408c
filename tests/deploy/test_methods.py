"""Methods that need stored updates or the leaver, and another package's, on real sites."""

import json
import os

import pytest
from support.federation import Deployment, needs_nginx
from support.runs import ROOT, model_hash, pairs
from support.sites import OWN

import fu_flower

pytestmark = [needs_nginx, pytest.mark.slow]

METHODS = "random_labels:RandomLabels,pga"
VALUES = {"train.rounds": 1, "train.prepare-for": METHODS, "random-labels.recovery-rounds": 1}
VALUES |= {"pga.recovery-rounds": 0, "audit.retrainings": 0, "audit.relearning-rounds": 0}


def test_real_sites_give_the_weights_of_inline_and_an_absent_leaver_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(ROOT / "examples")
    run = tmp_path / "run"
    with Deployment(
        tmp_path, ["brick", "chalk"], policy=OWN | {"modules": "random_labels"}
    ) as deployment:
        deployment.start_server()
        deployment.start_sites()
        deployment.fu("train", *pairs(deployment.settings | VALUES), "--out", run)
        out, _ = deployment.fu("compare", run, "--client=brick", f"--methods={METHODS}", "--json")
        before, evaluated = model_hash(run), json.loads(deployment.fu("evaluate", run, "--json")[0])
        deployment.parts["brick"].stop()
        forget = ("forget", run, "--client=brick", "--method=pga", "sites.patience=1")
        assert "pga needs the leaver online" in deployment.fu(*forget, status=2)[1]
        assert model_hash(run) == before
    values = deployment.twin_settings | VALUES | {"runtime": "inline"}
    twin = fu_flower.compare(fu_flower.train(tmp_path / "twin", values), "brick", METHODS)
    real, inline = ([row["model_hash"] for row in c["rows"]] for c in (json.loads(out), twin))
    assert None not in real
    assert real == inline
    assert evaluated["per_client"] == fu_flower.evaluate(tmp_path / "twin")["per_client"]
