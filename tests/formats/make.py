"""Write small runs in the format of the installed release, which are then kept unchanged for good.

PYTHONPATH=tests python tests/formats/make.py FORMAT
"""

import json
import os
import shutil
import sys
from pathlib import Path

from support.sample_data import HOSPITALS, sites, write_scans, write_tables

import fu_flower
from fu_flower import testing
from fu_flower.models import initial_weights
from fu_flower.models.architecture import Architecture

WORK = Path("/tmp/fu-formats")
SMALL = {key: value for key, value in testing.SETTINGS.items() if not key.startswith("data.")}
SMALL |= {"train.rounds": 2, "forget.method": "retrain", "audit.retrainings": 1}
SMALL |= {"zerofu.rounds": 2, "zerofu.steps": 2, "zerofu.batch-size": 8}


def simulated(out, scans):
    """Images and a frozen layer. A purged request for a person, and then one that is not purged."""
    settings = {"data.source": str(scans), "data.columns": "client:hospital,group:patient"}
    settings |= {"data.partition": "natural", "model.freeze": "0"}
    run = fu_flower.train(out / "simulated", SMALL | settings).path
    fu_flower.audit(fu_flower.forget(run, groups="P4", ticket="REQ-1"))
    fu_flower.purge(run)
    fu_flower.export(run, out / "export")
    (out / "export" / "model.pt2").unlink()
    fu_flower.certify(run, out / "certificate.html", key=WORK / "certificate.key")
    fu_flower.train(run, {"train.rounds": 3})
    fu_flower.audit(fu_flower.forget(run, groups="P5", ticket="REQ-2"))
    fu_flower.compare(run, "west", "zerofu")
    return run, [scans / "scans" / f"{n}.png" for n in range(8)]


def at_sites(out, tables):
    """Tables at three real sites, with the same two requests."""
    run, grid = out / "sites", sites(tables, out / "states")
    settings = SMALL | {
        "data.columns": "group:patient",
        "model.name": "linear",
        "runtime": "own-app",
    }
    task = {"name": "table", "values": {"columns": ["age", "dose", "ward"], "categories": ["ward"]}}
    network = Architecture(backbone="linear", channels=0, image_size=0, classes=2, task=task)
    fu_flower.import_model(initial_weights(network, 0), HOSPITALS, run, settings, grid=grid)
    fu_flower.forget(run, groups="P4", ticket="REQ-1", grid=grid)
    fu_flower.purge(run, grid=grid)
    fu_flower.forget(run, groups="P25", ticket="REQ-2", grid=grid)
    fu_flower.audit(run, grid=grid)
    return run, [tables / "west.csv"]


if __name__ == "__main__":
    if (folder := Path(__file__).with_name(sys.argv[1])).exists():
        sys.exit(f"{folder} exists, and a stored sample is never made again.")
    WORK.mkdir()
    os.environ["FU_CACHE"], made = str(WORK / "cache"), WORK / "made"
    for run, inputs in (
        simulated(made, write_scans(WORK / "scans")),
        at_sites(made, write_tables(WORK / "tables")),
    ):
        status = fu_flower.Run.open(run).status() | {"sites": []}
        predictions = [[p["label"], p["probability"]] for p in fu_flower.predict(run, inputs)]
        run.with_suffix(".json").write_text(json.dumps(status, indent=1) + "\n")
        Path(f"{run}-predictions.json").write_text(json.dumps(predictions) + "\n")
    shutil.copytree(made, folder, ignore=shutil.ignore_patterns("logs", ".lock"))
    shutil.rmtree(WORK)
