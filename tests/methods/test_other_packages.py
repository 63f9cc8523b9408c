import sys

import pytest
from support.runs import ROOT, rounds_of

import fu_flower

pytestmark = pytest.mark.light

SOURCE = (ROOT / "examples" / "random_labels.py").read_text("utf-8")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The example as pip would install it, beside an entry point that is broken."""
    (info := tmp_path / "site" / "their_package-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: their-package\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[fu_flower.methods]\nrandom-labels = theirs:RandomLabels\nbroken = nowhere:Gone\n"
    )
    (module := info.with_name("theirs.py")).write_text(SOURCE)
    monkeypatch.syspath_prepend(info.parent)
    yield module
    sys.modules.pop("theirs", None)


def test_an_entry_point_is_listed_and_brings_its_settings(installed, trained):
    listing = {method["name"]: method for method in fu_flower.methods(trained)}
    assert listing["random-labels"]["needs"] == ["leaver-online", "retained-data"]
    assert "Cannot import" in listing["broken"]["reason"]
    run = fu_flower.forget(trained, "1", "random-labels", {"random-labels.recovery-rounds": "2"})
    assert len(rounds_of(trained, "random-labels")) == 2
    assert run.record.requests[0].settings["random-labels.recovery-rounds"] == 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"random-labels.rl": 1}, "Did you mean 'random-labels.lr'"),
        ({"random-labels.lr": -1}, "random-labels.lr=-1 is not allowed"),
        ({"extra": '{"random-labels.lr": "fast"}'}, "random-labels.lr='fast' is not allowed"),
        ({"extra": "[1]"}, "not a JSON object"),
        ({"nobodys.lr": 1}, "no setting 'nobodys.lr'"),
    ],
)
def test_its_settings_are_checked(installed, trained, values, message):
    with pytest.raises(fu_flower.BadInput, match=message):
        fu_flower.forget(trained, "1", "random-labels", values)
    assert not fu_flower.status(trained)["requests"]


def test_editing_its_source_makes_its_results_anew(installed, trained, monkeypatch):
    def compared():
        sys.modules.pop("theirs", None)
        rows = fu_flower.compare(trained, "1", "random-labels", {"audit.retrainings": 0})["rows"]
        return rows[-1]["model_hash"]

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    first = compared()
    installed.write_text(SOURCE.replace('client, "labels")', 'client, "other labels")'))
    assert compared() != first
