"""Methods that were written for the release run, and their hooks take effect."""

import shutil

import pytest
import torch
from torch.testing import assert_close

import fu_flower
from fu_flower.models import restore
from fu_flower.store.model import Model
from fu_flower.testing import check_inline, check_method
from release.plugins import SEEN, Options
from release.surface import SMALL, lines

RANDOM_LABELS = "release.random_labels:RandomLabels"
MEMBERS = ["0", "2", "3"]


@pytest.fixture(scope="module")
def prepared_run(tmp_path_factory):
    prepared = [f"release.plugins:{name}" for name in ("Replay", "Looks")]
    values = SMALL | {"train.prepare-for": prepared}
    return fu_flower.train(tmp_path_factory.mktemp("release"), values, progress=False).path


@pytest.fixture
def run(prepared_run, tmp_path):
    SEEN.clear()
    return shutil.copytree(prepared_run, tmp_path / "run")


def forget(run, name, settings=None):
    return fu_flower.forget(run, "1", f"release.plugins:{name}", settings, progress=False).model()


def rounds(run, stage):
    return [line for line in lines(run) if line["stage"] == stage]


def vector(model):
    """The parameters, in the order of `self.vectors`."""
    network = restore(model.architecture, model.weights)
    return torch.cat([p.detach().flatten() for p in network.parameters() if p.requires_grad])


def test_the_manuals_method_is_compared_under_its_settings(run):
    def compared(values):
        found = fu_flower.compare(run, "1", f"{RANDOM_LABELS},retrain", values, progress=False)
        rows = {row["id"]: row for row in found["rows"]}
        assert rows["random-labels"]["verdict"]
        return rows["random-labels"]["model_hash"]

    first = compared({"random-labels.lr": 0.01, "random-labels.recovery-rounds": 1})
    assert [line["clients"] for line in rounds(run, "random-labels leaver")] == [["1"]]
    assert [line["clients"] for line in rounds(run, "random-labels")] == [MEMBERS]
    extra = '{"random-labels.lr": 0.05, "random-labels.recovery-rounds": 1}'
    assert compared({"extra": extra}) != first
    with pytest.raises(fu_flower.BadInput, match=r"random-labels\.lr"):
        compared({"random-labels.lr": -1})


def test_an_entry_point_names_a_method(run, tmp_path, monkeypatch):
    (info := tmp_path / "site" / "theirs-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fu_flower.methods]\nhandled = release.plugins:Handled")
    monkeypatch.syspath_prepend(info.parent)
    (listed,) = (method for method in fu_flower.methods(run) if method["name"] == "handled")
    assert (listed["citation"], listed["possible"]) == ("A. Author, 2026", True)
    assert listed["summary"].startswith("Sends a handler")


def test_the_conformance_test_passes_a_method_and_fails_another(tmp_path):
    check_inline(RANDOM_LABELS, tmp_path / "good", {"train.rounds": 1})
    with pytest.raises(AssertionError, match="Overreaches failed"):
        check_inline("release.plugins:Overreaches", tmp_path / "bad", {"train.rounds": 1})


@pytest.mark.slow
def test_the_manuals_method_conforms_through_flower(tmp_path):
    check_method(RANDOM_LABELS, tmp_path)


def test_a_handler_gets_what_local_gives(tmp_path):
    values = SMALL | {"train.fraction": 0.5, "train.lr": 0.004, "forget.method": "retrain"}
    run = fu_flower.train(tmp_path / "run", values, progress=False).path
    SEEN.clear()
    forget(run, "Handled", {"handled.step-size": 0.03})
    options = Options(step_size=0.03)
    assert set(SEEN["questions"]) == {(7, 0.03, 2, options), (3, 0.004, 1, options)}
    assert (SEEN["sites"][0], sorted(SEEN["sites"][1:])) == ("1", sorted(2 * MEMBERS))
    assert all([*SEEN["nodes"], *SEEN["answers"], SEEN["phase"]])
    assert SEEN["leavers"] == (["1"], ["1"], ("1",))
    assert_close(*SEEN["one leaver"])
    repairs, (recovery,) = rounds(run, "handled repair"), rounds(run, "handled")
    assert [(line["clients"], "val_acc" in line) for line in repairs] == [(MEMBERS, False)] * 2
    assert (len(recovery["clients"]), "val_acc" in recovery) == (2, True)


def test_every_hook_of_a_round_takes_effect(run):
    expected = vector(fu_flower.Run.open(run).model())
    result = forget(run, "Hooked")
    assert SEEN["sample"] == [MEMBERS] * 2
    assert set(SEEN["weigh"]) == {True}
    assert [(line["clients"], line["own_figure"]) for line in rounds(run, "hooked")] == [
        (["0", "2"], 1),
        (["0", "2"], 2),
    ]
    for n, (shares, trained, combined) in enumerate(SEEN["round"]):
        assert SEEN["meanwhile"][n][0] == n + 1
        assert_close(SEEN["meanwhile"][n][1], expected)
        assert shares == {"0": 0.25, "2": 0.75}
        assert not trained["0"].equal(trained["2"])
        assert_close(SEEN["mean"][n], 0.25 * trained["0"] + 0.75 * trained["2"])
        assert_close(combined, SEEN["mean"][n] / 2)
        expected = combined + 0.01
    assert_close(vector(result), expected)


def test_local_can_change_from_round_to_round(run):
    forget(run, "Switching")
    assert {seen[:3] for seen in SEEN["questions"]} == {(1, 0.01, 1), (2, 0.02, 2)}


def test_a_fresh_start_is_forgotten_by_construction(run):
    assert forget(run, "Afresh").ancestry == set(MEMBERS)
    assert SEEN["fresh"] == (0, frozenset())
    row = fu_flower.audit(run, progress=False)["rows"][-1]
    assert (row["verdict"], row["basis"]) == ("forgotten", "by-construction")


def test_a_built_in_method_can_be_subclassed(run):
    assert forget(run, "ShortRetrain").ancestry == set(MEMBERS)
    assert [line["clients"] for line in rounds(run, "short-retrain")] == [MEMBERS]


def test_history_holds_what_keeps_names(run):
    result = forget(run, "Replay")
    assert_close(*SEEN["replayed"])
    assert SEEN["norms"][0] == pytest.approx(SEEN["norms"][1])
    assert SEEN["last"].shape == SEEN["result"].shape
    assert not SEEN["result"].equal(SEEN["replayed"][1])
    assert_close(vector(result), SEEN["result"])


def test_train_original_makes_the_original_and_the_references(run):
    method, values = "release.plugins:OwnTraining", {"audit.retrainings": 1}
    found = fu_flower.compare(run, "1", method, values, progress=False)
    hashes = {row["id"]: row["model_hash"] for row in found["rows"]}
    assert hashes["own-training"]
    assert len(set(SEEN["own models"])) == 2
    assert set(SEEN["own models"]) <= set(hashes.values())
    assert SEEN["original"] == (hashes["own-training-original"], True)


def test_a_method_is_given_what_its_needs_declare(run):
    forget(run, "Looks")
    method, original, (pixels, labels) = SEEN["self"], SEEN["original"], SEEN["server"]
    setup, stage = method.setup, method.setup.stage
    assert all([*SEEN["kinds"], isinstance(original, Model), isinstance(setup.run, fu_flower.Run)])
    assert set(SEEN["check"]) == {8}
    assert (pixels.dtype, len(pixels), len(labels)) == (torch.uint8, 60, 60)
    assert sum(SEEN["counts"]["0"]) == setup.members["0"].examples
    assert SEEN["seeds"][0] == SEEN["seeds"][1] != SEEN["seeds"][2]
    assert [line["clients"] for line in rounds(run, "looks")] == [["0"]]

    assert (list(setup.members), setup.leavers, setup.run.path) == (MEMBERS, ("1",), run)
    assert (stage.name, stage.request, stage.replicate, stage.method) == ("forget", "1", 0, "looks")
    assert setup.folder.is_relative_to(run / "requests")
    assert (setup.history, setup.own_training) == (None, None)
    assert setup.settings.train.rounds == method.settings.train.rounds == original.rounds == 2
    assert setup.architecture == method.architecture == original.architecture
    assert (original.architecture.classes, original.architecture.conditioned) == (10, True)
    assert (original.ancestry, original.students) == ({"0", "1", "2", "3"}, {})
    assert method.vectors.length == len(vector(original))
    sizes = {name: client.examples for name, client in (setup.members | method.leavers).items()}
    assert method.leavers_share() == pytest.approx(sizes["1"] / sum(sizes.values()))
    assert (method.local.handler, method.shares, dict(method.trained)) == (None, {}, {})
