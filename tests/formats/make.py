"""Write two small runs in today's format, which are then kept unchanged for good.

python tests/formats/make.py
"""

import json
import shutil
import sys
from pathlib import Path

import fu_flower
from fu_flower import testing
from fu_flower.store.records import FORMAT

SETTINGS = testing.SETTINGS | {
    "data.clients": 3,
    "train.rounds": 2,
    "train.prepare-for": "zerofu,fedkdu,knot",
    "zerofu.rounds": 2,
    "audit.retrainings": 1,
}

if __name__ == "__main__":
    folder = Path(__file__).with_name(str(FORMAT))
    if folder.exists():
        sys.exit(f"{folder} holds format {FORMAT} already. Raise FORMAT for a new one.")
    applied = fu_flower.train(folder / "applied", SETTINGS).path
    fu_flower.forget(applied, "1", ticket="REQ-1")
    fu_flower.audit(applied)
    fu_flower.compare(applied, "1", "fedkdu")
    purged = shutil.copytree(applied, folder / "purged")
    fu_flower.train(purged, {"train.rounds": 3})
    fu_flower.purge(purged)
    for run in (applied, purged):
        shutil.rmtree(run / "logs", ignore_errors=True)
        for lock in run.rglob(".lock"):
            lock.unlink()
        run.with_suffix(".json").write_text(json.dumps(fu_flower.status(run), indent=1) + "\n")
