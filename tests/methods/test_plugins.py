"""A method from another package is given what it declares, and its hooks take effect."""

import shutil

import pytest
import torch
from support.methods import SMALL
from support.plugins import SEEN, HandledOptions
from support.runs import rounds_of, vector
from torch.testing import assert_close

import fu_flower
from fu_flower import Run

MEMBERS = ["0", "2", "3"]
FOUR = SMALL | {"data.clients": 4, "train.rounds": 2}


@pytest.fixture(scope="module")
def run_once(tmp_path_factory):
    values = FOUR | {"train.prepare-for": "support.plugins:Replay,support.plugins:Looks"}
    return fu_flower.train(tmp_path_factory.mktemp("plugins"), values, progress=False).path


@pytest.fixture(autouse=True)
def nothing_seen():
    SEEN.clear()


@pytest.fixture
def run(run_once, tmp_path):
    return shutil.copytree(run_once, tmp_path / "run")


def forget(run, name, settings=None):
    return fu_flower.forget(run, "1", f"support.plugins:{name}", settings).model()


def clients_of(run, stage):
    return [line["clients"] for line in rounds_of(run, stage)]


def test_a_handler_gets_what_its_config_gives(tmp_path):
    values = FOUR | {"train.fraction": 0.5, "train.lr": 0.004, "forget.method": "retrain"}
    forget(run := fu_flower.train(tmp_path, values), "Handled", {"handled.step-size": 0.03})
    assert set(SEEN["instructions"]) == {(7, 0.03, 2), (3, 0.004, 1)}
    assert set(SEEN["options"]) == {HandledOptions(step_size=0.03)}
    assert (SEEN["sites"][0], sorted(SEEN["sites"][1:])) == ("1", sorted(2 * MEMBERS))
    assert SEEN["leavers"] == (["1"], ["1"])
    assert_close(*SEEN["one leaver"])
    repairs, (recovery,) = rounds_of(run, "handled repair"), rounds_of(run, "handled")
    assert [(line["clients"], "val_acc" in line) for line in repairs] == [(MEMBERS, False)] * 2
    assert (len(recovery["clients"]), "val_acc" in recovery) == (2, True)


def test_every_hook_of_a_round_takes_effect(run):
    expected = vector(Run.open(run).model())
    result = forget(run, "Hooked")
    assert SEEN["drawn"] == [MEMBERS] * 2
    lines = [(line["clients"], line["figure"]) for line in rounds_of(run, "hooked")]
    assert lines == [(["0", "2"], 1), (["0", "2"], 2)]
    for number, (shares, trained, combined) in enumerate(SEEN["rounds"], start=1):
        assert_close(SEEN["server steps"][number - 1], (number, expected))
        assert shares == {"0": 0.25, "2": 0.75}
        assert not trained["0"].equal(trained["2"])
        assert_close(combined, (0.25 * trained["0"] + 0.75 * trained["2"]) / 2)
        expected = combined + 0.01
    assert_close(vector(result), expected)


def test_the_config_can_change_from_round_to_round(run):
    forget(run, "Switching")
    assert set(SEEN["instructions"]) == {(1, 0.01, 1), (2, 0.02, 2)}


def test_a_fresh_start_is_forgotten_by_construction(run):
    assert forget(run, "Afresh").ancestry == set(MEMBERS)
    assert SEEN["fresh"] == (0, frozenset())
    row = fu_flower.audit(run)["rows"][-1]
    assert (row["verdict"], row["basis"]) == ("forgotten", "by-construction")


def test_a_built_in_method_can_be_subclassed(run):
    assert forget(run, "ShortRetrain").ancestry == set(MEMBERS)
    assert clients_of(run, "short-retrain") == [MEMBERS]


def test_the_history_holds_what_keeps_names(run):
    original = vector(Run.open(run).model())
    result = vector(forget(run, "Replay"))
    assert_close(SEEN["replayed"], original)
    assert SEEN["norms"][0] == pytest.approx(SEEN["norms"][1])
    assert (SEEN["last model"].shape, bool(SEEN["added"].any())) == (original.shape, True)
    assert_close(result, original - SEEN["added"])


def test_train_original_makes_the_original_and_the_references(run):
    compared = fu_flower.compare(run, "1", "support.plugins:OwnTraining", {"audit.retrainings": 1})
    hashes = {row["id"]: row["model_hash"] for row in compared["rows"]}
    assert hashes["own-training"]
    assert len(set(SEEN["trained"])) == 2
    assert set(SEEN["trained"]) <= set(hashes.values())
    assert SEEN["original"] == (hashes["own-training-original"], True)


def test_a_method_is_given_what_its_needs_declare(run):
    forget(run, "Looks")
    method, original, (pixels, labels), counts = SEEN["given"]
    context, stage = method.context, method.context.stage
    assert set(SEEN["checked"]) == {8}
    assert (pixels.dtype, len(pixels), len(labels)) == (torch.uint8, 60, 60)
    assert sum(counts["0"]) == context.members["0"].examples
    assert method.seed("a") == method.seed("a") != method.seed("b", 1)
    assert clients_of(run, "looks") == [["0"]]

    assert (list(context.members), context.leavers, context.run.path) == (MEMBERS, ("1",), run)
    assert (stage.name, stage.request, stage.replicate, stage.method) == ("forget", "1", 0, "looks")
    assert context.folder.is_relative_to(run / "requests")
    assert (context.history, context.own_training) == (None, None)
    assert method.settings.train.rounds == original.rounds == 2
    assert context.architecture == method.architecture == original.architecture
    assert (original.architecture.conditioned, original.ancestry) == (True, {"0", "1", "2", "3"})
    sizes = {name: client.examples for name, client in (context.members | method.leavers).items()}
    assert method.leavers_share() == pytest.approx(sizes["1"] / sum(sizes.values()))


def test_a_listing_has_the_citation_and_the_summary(run, tmp_path, monkeypatch):
    (info := tmp_path / "site" / "theirs-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fu_flower.methods]\nhandled = support.plugins:Handled")
    monkeypatch.syspath_prepend(info.parent)
    (listed,) = (method for method in fu_flower.methods(run) if method["name"] == "handled")
    assert (listed["citation"], listed["possible"]) == ("A. Author, 2026", True)
    assert listed["summary"].startswith("Sends its handler")
