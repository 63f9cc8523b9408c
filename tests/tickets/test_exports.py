"""The model in service: signed exports, and what `fu verify` says of them."""

import json
import shutil

import pytest
from support.ward import Ward

import fu_flower
from fu_flower import RunFailed
from fu_flower.settings import validate
from fu_flower.strategies.training.learning_rates import rate_factor


@pytest.fixture
def served(ward):
    """An export from well before a ticket, one from just after it, and a later one."""
    fu_flower.export(ward.run, ward.folder / "before")
    ward.train({"train.rounds": 3})
    ward.add("T-1", groups=ward.patient("east", "train"))
    ward.erase()
    fu_flower.export(ward.run, ward.folder / "after")
    ward.train({"train.rounds": 5})
    fu_flower.export(ward.run, ward.folder / "later")
    return ward


def test_any_later_export_verifies_without_the_run(served):
    signed = served.signed("T-1")
    shutil.rmtree(served.run)

    def finding(name):
        return fu_flower.verify(signed, model=served.folder / name)["findings"][-1]

    assert "is the model after the removal" in finding("after")
    for name in ("later", "later/model.pt2", "later/model.safetensors"):
        assert "a later model in which the erasure holds" in finding(name)
    with pytest.raises(RunFailed, match="from before the erasure"):
        finding("before")


def test_a_changed_or_foreign_export_is_called_so(served, tmp_path):
    def refusal(folder):
        with pytest.raises(RunFailed) as refused:
            fu_flower.verify(served.signed("T-1"), model=folder)
        return str(refused.value)

    for name in ("model.pt2", "model.json", "model.safetensors", "signature.json"):
        copy = shutil.copytree(tmp_path / "later", tmp_path / f"with-{name}")
        shutil.copy(tmp_path / "before" / name, copy)
        assert "was changed" in refusal(copy)
    content = json.loads((signature := tmp_path / "before/signature.json").read_text())
    content["export"]["erasures"] = dict.fromkeys(served.facts("T-1")["erasures"], "exact")
    signature.write_text(json.dumps(content))
    assert "was changed" in refusal(tmp_path / "before")
    fu_flower.export(served.run, tmp_path / "by-another", key=tmp_path / "other.key")
    assert "is unknown" in refusal(tmp_path / "by-another")
    (tmp_path / "other").mkdir()
    fu_flower.export(Ward(tmp_path / "other", values={"seed": 1}).run, tmp_path / "of-another")
    assert "is unknown" in refusal(tmp_path / "of-another")
    assert "is unknown" in refusal(tmp_path / "other")


def test_stale_exports_are_named_until_they_are_replaced(served, fu):
    def stale(out):
        return [name for name in ("before", "after", "later") if f"/{name}\n" in out]

    assert stale(fu("status", served.run)[1]) == ["before"]
    fu_flower.export(served.run, served.folder / "before")
    assert stale(fu("status", served.run)[1]) == []
    named = "--ticket", "T-2", "--group", served.patient("north", "train")
    status, out, _ = fu("erase", served.run, *named, "--to", served.to, "--yes")
    assert (status, stale(out), "T-1" in out) == (0, ["before", "after", "later"], False)


def test_added_rounds_begin_at_a_rate_that_suits_the_share_of_new_data(ward):
    ward.admit("south", *(f"Doe-{n}" for n in range(120)))
    ward.train({"train.rounds": 7})
    ward.admit("south", "Poe")
    train = ward.train({"train.rounds": 8}).settings.train
    assert (train.restarts, train.restart_rates) == ((2, 7), (1, 0.2))
    rates = [rate_factor(train, number, 2) for number in range(1, 9)]
    assert rates[:2] == [rate_factor(validate({}).train, number, 2) for number in (1, 2)]
    assert rates[2:7] == sorted(rates[2:7], reverse=True)
    assert (rates[2] > 0.9, rates[6] < 0.15, rates[7]) == (True, True, pytest.approx(0.125))
