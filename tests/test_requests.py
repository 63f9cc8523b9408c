import json

import pytest
from support.files import some_digits, write_idx
from support.runs import LIGHT, contents, model_hash, rounds_of

import fu_flower
from fu_flower import BadInput, Run, RunFailed
from fu_flower.data.simulated import simulate
from fu_flower.settings import validate

pytestmark = pytest.mark.light


@pytest.mark.parametrize("leaver", ["0", "2", "3"])
def test_retraining_takes_exactly_the_others_and_nothing_of_the_leaver(tmp_path, leaver):
    pixels, labels = some_digits()
    values = LIGHT | {"data.source": str(tmp_path / "data"), "train.prepare-for": "retrain"}
    requests = []
    for name in ("as it was", "with other pixels"):
        write_idx(tmp_path / "data", pixels, labels)
        run = fu_flower.forget(fu_flower.train(tmp_path / name, values), leaver, "retrain")
        requests += run.record.requests
        pixels[simulate(validate(values))[leaver].rows["train"]] //= 2
    others = sorted(set("0123") - {leaver})
    assert [line["clients"] for line in rounds_of(run, "retrain")] == [others, others]
    assert sorted(run.model().ancestry) == others
    assert requests[0].hash_before != requests[1].hash_before
    assert requests[0].hash_after == requests[1].hash_after


def test_requests_follow_one_another_and_training_goes_on(trained):
    fu_flower.forget(trained, [0, 2], ticket="T-1")
    fu_flower.train(trained, {"train.rounds": 3})
    continued = model_hash(trained)
    status = fu_flower.forget(trained, 3, "retrain").status()
    assert rounds_of(trained, "train")[-1]["clients"] == ["1", "3"]
    assert [client["state"] == "member" for client in status["clients"]] == [
        False,
        True,
        False,
        False,
    ]
    first, second = status["requests"]
    assert (first["ticket"], first["method"], first["state"]) == ("T-1", "zerofu", "applied")
    assert first["targets"] == [{"client": "0", "scope": "all"}, {"client": "2", "scope": "all"}]
    assert (second["hash_before"], status["rounds"], status["ancestry"]) == (continued, 3, ["1"])
    with pytest.raises(BadInput, match="Only the latest"):
        fu_flower.forget(trained, 0, "retrain")


def test_repeating_is_harmless_and_another_method_starts_from_the_model_before(trained):
    original = model_hash(trained)
    fu_flower.forget(trained, 1)
    before = contents(trained)
    fu_flower.forget(trained, 1)
    assert contents(trained) == before
    fu_flower.audit(trained)
    (request,) = fu_flower.forget(trained, 1, "retrain").status()["requests"]
    assert (request["method"], request["hash_before"], request["verdict"]) == (
        "retrain",
        original,
        None,
    )
    assert not (trained / "audit.json").exists()


def test_a_failed_method_leaves_the_model_and_the_leaver_stays_out(trained, tmp_path, caplog):
    original = model_hash(trained)
    with pytest.raises(RunFailed, match="not finite"):
        fu_flower.forget(trained, 1, settings={"zerofu.lr": 1e30})
    assert (model_hash(trained), Run.open(trained).pending.leavers) == (original, ["1"])
    fu_flower.export(trained, tmp_path / "model")
    assert "still holds client 1" in caplog.text
    fu_flower.train(trained, {"train.rounds": 3})
    assert rounds_of(trained, "train")[-1]["clients"] == ["0", "2", "3"]
    assert fu_flower.forget(trained, 1).pending is None


def test_recovery_rounds_train_the_retained_clients(trained):
    run = fu_flower.forget(trained, 1, settings={"forget.recovery-rounds": 3})
    assert [line["clients"] for line in rounds_of(run, "recovery")] == [["0", "2", "3"]] * 3
    assert run.rounds == 2


def test_recovery_epochs_replace_those_of_training(trained):
    def recovered(epochs):
        values = {"forget.recovery-rounds": 1, "forget.recovery-epochs": epochs}
        return fu_flower.forget(trained, 1, settings=values).model().hash

    usual = Run.open(trained).settings.train.epochs
    assert recovered(None) == recovered(usual) != recovered(usual + 1)


def test_other_data_under_the_same_path_is_refused(tmp_path):
    pixels, labels = some_digits()
    run = fu_flower.train(
        tmp_path / "run", LIGHT | {"data.source": write_idx(tmp_path / "a", pixels, labels)}
    )
    write_idx(tmp_path / "a", pixels // 2, labels)
    with pytest.raises(BadInput, match="not what this run was trained on"):
        fu_flower.forget(run, 0, "retrain")
    moved = {"data.source": write_idx(tmp_path / "b", pixels, labels)}
    assert fu_flower.forget(run, 0, "retrain", moved).record.requests[0].state == "applied"


@pytest.mark.parametrize(
    "target",
    [{"scope": "class", "ids": ["7"]}, {"scope": "group"}, {"ids": ["x"]}],
    ids=["a class without its parts", "a group without ids", "a client with ids"],
)
def test_a_target_for_part_of_the_data_is_never_read_as_a_whole_client(target, trained):
    record = json.loads((path := fu_flower.forget(trained, "1").path / "run.json").read_text())
    targets = record["requests"][0]["targets"]
    assert targets == [{"client": "1", "scope": "all"}]
    targets.append({"client": "2"} | target)
    path.write_text(json.dumps(record))
    with pytest.raises(BadInput, match="is damaged"):
        fu_flower.train(trained, {"train.rounds": 3})


@pytest.mark.parametrize("target", [{"clients": 1}, {"classes": 3}])
@pytest.mark.parametrize("method", ["retrain", "continue"])
def test_repeating_without_a_method_adds_the_ticket_and_keeps_the_model(target, method, trained):
    fu_flower.forget(trained, method=method, settings={"continue.rounds": 1}, **target)
    verdict = fu_flower.audit(trained)["rows"][-1]["verdict"]
    continued = model_hash(fu_flower.train(trained, {"train.rounds": 3}))
    status = fu_flower.forget(trained, ticket="T-2", **target).status()
    (request,) = status["requests"]
    assert (request["method"], request["ticket"], request["verdict"]) == (method, "T-2", verdict)
    assert status["model_hash"] == continued
