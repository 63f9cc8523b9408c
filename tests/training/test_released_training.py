"""Training as release 0.1.0 did it: in its runs, and by the papers' preset."""

import shutil

from release.surface import recorded
from support.runs import ROOT, model_hash

import fu_flower
from fu_flower import Run
from fu_flower.compat.defaults import UNRECORDED
from fu_flower.settings import as_flat, gather, shapes_training
from fu_flower.strategies import registry

PRESET = ROOT / "experiments/paper-training.toml"
STORED = ROOT / "tests/formats/1/applied"


def test_the_preset_restores_every_default_that_has_changed():
    now, then = (
        as_flat(registry.with_defaults(registry.resolve(gather(PRESET, None)))),
        recorded("settings"),
    )
    assert {key: now[key] for key in then} == then
    assert {key for key in now if shapes_training(key)} - then.keys() == UNRECORDED.keys()


def test_a_run_of_the_release_goes_on_as_the_preset_would(tmp_path):
    old = shutil.copytree(STORED, tmp_path / "old")
    given = Run.open(old).record.settings | {"train.prepare-for": "zerofu"}
    new = fu_flower.train(tmp_path / "new", given, preset=PRESET)
    assert model_hash(fu_flower.forget(old, "1", "retrain")) == model_hash(
        fu_flower.forget(new, "1", "retrain")
    )
    assert not list(old.rglob("optimiser/*"))


def test_its_references_are_still_used(tmp_path):
    old = shutil.copytree(STORED, tmp_path / "old")
    before = set(old.glob("references/*"))
    fu_flower.audit(old)
    assert before == set(old.glob("references/*"))
