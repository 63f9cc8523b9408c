"""The manual's commands and snippets, run page by page as they are written, on less data."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from safetensors.torch import save_file
from support import tables
from support.clinic import Clinic
from support.files import some_digits, write_folders, write_idx
from support.methods import QUICK
from support.pages import blocks, commands
from support.runs import FAST, ROOT
from support.videos import write_moving_digits

import fu_flower
from fu_flower.runtime.environment import quiet_environment
from fu_flower.strategies import registry
from fu_flower.utils import importing

LESS = FAST | QUICK | {"data.clients": 5, "data.frames": 2, "fedsycle.min-cluster": 2}
del LESS["forget.method"]


def sites(*names):
    pixels, labels = some_digits(80 * len(names))
    for n, name in enumerate(names):
        rows = slice(n, None, len(names))
        write_folders(Path("scans", name), pixels[rows, ::2, ::2], labels[rows])


def trained():
    return fu_flower.train("RUN")


def forgotten():
    fu_flower.export(fu_flower.forget(trained(), "3", "retrain"), "theirs")
    shutil.move("theirs/model.safetensors", "theirs.safetensors")


def manifest():
    sites("north", "south")
    rows = (
        f"{f},{f.parent.name},{f.parts[1]},{f.parts[1]}{f.stem[:3]}"
        for f in Path().glob("scans/*/*/*")
    )
    Path("scans.csv").write_text("\n".join(["path,diagnosis,client,patient", *rows]))


def patients():
    clinic = Clinic(Path("scans").absolute())
    clinic.admit("P-0417")
    clinic.admit("P-0533", "north")
    Path("tickets.csv").write_text("ticket,group,received\nT-2,Jane-Roe-001,2026-03-09\n")


def own_model():
    pixels, labels = some_digits(240)
    coloured = pixels.repeat(2, 1).repeat(2, 2)[..., None].repeat(3, 3)
    for n, name in enumerate(("north", "south", "west")):
        write_folders(Path("scans", name), coloured[n::3], labels[n::3])
    shutil.copy(ROOT / "examples/own-app/task.py", ".")
    save_file(importing.load("task:Net")().state_dict(), "model.safetensors")


def styles():
    sites("cartoon", "photo")
    write_folders(Path("PUBLIC_IMAGES"), *some_digits(40))
    given = {"data.source": "scans", "data.partition": "domain"}
    fu_flower.train("RUN", given | {"fedsycle.compact-encoder": "fixed"})


def pretrained():
    from torchvision.models import resnet18

    sites("north", "south")
    save_file(resnet18().state_dict(), "resnet18.safetensors")


def clips():
    shutil.copy(next(write_moving_digits(Path("data/ucf50"), 60).glob("*/*")), "clip.avi")


def both_methods():
    write_idx(Path("data/fashion-mnist"), *some_digits())
    styles()


def hospitals():
    for n, name in enumerate(("cleveland", "hungarian", "va")):
        tables.save_csv(
            Path("heart", f"{name}.csv"),
            [row[2:] for row in tables.patients()[n::3]],
            tables.HEADER[2:],
        )


def notes():
    rows = [[f"P{n // 3}", *row] for n, row in enumerate(tables.reviews(60))]
    rows = [[row[0], f"site{n // 3 % 3}", *row[2:]] for n, row in enumerate(rows)]
    tables.save_csv(Path("notes.csv"), rows, ["patient", "hospital", "text", "label"])
    Path("new.txt").write_text("A fine film.\nThe meal was poor, and it came late.\n")


QUICK_PAGES = {
    "docs/tutorial/first-request.md": None,
    "docs/how-to/use-your-own-data.md": manifest,
    "docs/how-to/use-your-own-model.md": own_model,
    "docs/how-to/export-a-model.md": trained,
    "docs/how-to/handle-a-request.md": patients,
    "docs/how-to/track-training.md": None,
}
SLOW_PAGES = {
    "README.md": None,
    "docs/how-to/adapt-and-serve.md": notes,
    "docs/how-to/audit-a-model.md": forgotten,
    "docs/how-to/choose-a-method.md": None,
    "docs/how-to/compare-methods.md": None,
    "docs/how-to/fine-tune-a-model.md": pretrained,
    "docs/how-to/evaluate-a-model.md": trained,
    "docs/how-to/improve-a-model.md": None,
    "docs/how-to/run-zerofu-or-fedsycle.md": both_methods,
    "docs/how-to/train-on-a-table.md": hospitals,
    "docs/how-to/train-on-video.md": clips,
    "docs/how-to/use-canaries.md": None,
}


@pytest.mark.parametrize(
    ("page", "prepare"),
    [
        *QUICK_PAGES.items(),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW_PAGES.items()),
    ],
)
def test_a_page_runs(page, prepare, fu, tmp_path, monkeypatch):
    def resolve(given, base=None, named=(), resolve=registry.resolve):
        if str(given.get("model.weights")).startswith("hf://"):
            given = given | {"model.weights": str(tmp_path / "resnet18.safetensors")}
            given |= {"data.image-size": 32, "train.rounds": 1}
        return resolve(given if base else LESS | given, base, named)

    monkeypatch.setattr(registry, "resolve", resolve)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: True)
    monkeypatch.setenv("FU_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
    Path("experiments").symlink_to(ROOT / "experiments")
    shutil.copy(next(write_folders(Path("one"), *some_digits(1)).glob("*/*")), "photo.png")
    write_folders(Path("photos"), *some_digits(3))
    if prepare:
        prepare()
    ran = 0
    for language, text in blocks(page):
        if language == "toml":
            Path("grid.toml").write_text(text)
        elif language == "python" and text.startswith("import"):
            exec(text, {})
        for words in commands(text):
            status, _, error = fu(*words)
            assert status == 0 or "The verdict must be" in error, (words, error)
            ran += 1
        for words in map(
            str.split, re.findall(r"^python (\S+/example\.py .*)", text, re.MULTILINE)
        ):
            said = subprocess.check_output([sys.executable, *words], text=True).splitlines()
            assert sum(json.loads(said[-1]).values()) == pytest.approx(1)
    assert ran


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_the_trial_of_a_deployment_runs_in_a_shell(tmp_path):
    steps = [text for _, text in blocks("docs/tutorial/first-federation.md")]
    script = "\n".join(["trap 'kill $(jobs -p); wait' EXIT", *steps])
    shell = subprocess.Popen(
        ["bash", "-c", script], cwd=tmp_path, env=quiet_environment(), start_new_session=True
    )
    try:
        shell.wait(1200)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    receipt = json.loads((tmp_path / "run/requests/1/receipt.json").read_text())
    assert all([receipt["database_scrubbed"], *receipt["sites"].values()])
    signed = json.loads((tmp_path / "certificates/REQ-17.json").read_text())["certificate"]
    assert (signed["verdict"], len(signed["purge"]["confirmations"])) == ("forgotten", 3)
    assert fu_flower.status(tmp_path / "run")["rounds"] == 11
