"""Canaries: their p-value, how they are planted, and who gets their key."""

import json
import pickle
import stat
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from support.federation import SHARED, Deployment, needs_nginx
from support.files import some_digits, write_folders
from support.internals import sweep_cells, train_on
from support.runs import LIGHT, contents, model_hash, pairs
from support.sites import SiteGrid
from support.videos import write_moving_digits

import fu_flower
from fu_flower import ClientConfig, Method, Need
from fu_flower.audits.canaries import record_canaries
from fu_flower.audits.model_set import AuditedModel, ModelSet
from fu_flower.clients import training as planting
from fu_flower.clients.training import train
from fu_flower.federation.protocol import Train
from fu_flower.models import initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.canaries import Canaries
from fu_flower.models.losses import adjusted_cross_entropy, label_corrections
from fu_flower.runtime.inline import InlineGrid
from fu_flower.settings import validate
from fu_flower.stats.canaries import DRAWS, canary_p_value
from fu_flower.store.keys import CanaryKey, key_of
from fu_flower.tasks import task_of

PLANTED = LIGHT | {"data.partition": "iid", "data.limit": 120, "data.clients": 3}
PLANTED |= {"audit.canaries": 16, "audit.retrainings": 0, "audit.relearning-rounds": 0}
PLANTED |= {"audit.features": 0}
PLAIN = {"forget.method": "retrain", "model.name": "support.backbones:perceptron"}
LONG = {"train.rounds": 8, "train.epochs": 3, "train.batch-size": 16}
CANARY_LEVEL = 0.01
KEY = b"any text will do as a key\n"


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "secret.txt"
    path.write_bytes(KEY)
    return path


@pytest.fixture
def keyed(key_file):
    return PLANTED | {"audit.canary-key": key_file}


def p_of(run, model, *leavers):
    audited = AuditedModel("model", "external", None, model)
    record_canaries(run, run.settings, ModelSet([audited]), list(leavers))
    return audited.measurements.metrics["canary_p"], audited.measurements.reasons


def p_by_row(audit):
    return {row["id"]: row["metrics"]["canary_p"] for row in audit["rows"]}


def knowing(labels, classes, strength, rng):
    return (rng.normal(size=(len(labels), classes)) + strength * np.eye(classes)[labels])[None]


@pytest.mark.parametrize("classes", [2, 10])
def test_p_is_uniform_for_skewed_logits_of_several_students_and_leavers(classes):
    rng = np.random.default_rng(classes)
    logits = list(rng.lognormal(sigma=2, size=(2, 2, 8, classes)) + np.arange(classes))
    logits[0][1, 3, 0] = np.inf
    drawn = [canary_p_value(logits, rng.integers(classes, size=(2, 8)), rng) for _ in range(100)]
    assert stats.kstest(drawn, "uniform").pvalue > 0.01


def test_p_is_the_share_of_all_labellings_that_fit_as_well():
    logits, rng = 5 * np.eye(2)[None, [0, 1, 0, 1]], np.random.default_rng(0)
    for labels, share in (([0, 1, 0, 1], 1 / 16), ([0, 1, 0, 0], 5 / 16), ([1, 0, 1, 0], 1)):
        assert canary_p_value([logits], [np.array(labels)], rng) == pytest.approx(share, abs=0.01)
    assert canary_p_value([np.ones((1, 4, 2))], [np.zeros(4, int)], rng) == 1


def test_one_leaver_does_not_hide_among_many_and_faint_traces_add_up():
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=(20, 32))
    one = [knowing(planted, 10, 1.5 * (n == 7), rng) for n, planted in enumerate(labels)]
    assert canary_p_value(one, labels, rng) == 1 / (DRAWS + 1)
    assert (
        canary_p_value([knowing(planted, 10, 0.25, rng) for planted in labels], labels, rng) < 0.001
    )


def test_labels_are_uniform_and_a_subkey_gives_the_same_canaries_everywhere():
    assert stats.chisquare(Canaries(b"key", 3000).labels(10).bincount()).pvalue > 0.01
    architecture = Architecture(backbone="cnn", channels=1, image_size=16, classes=10)
    canaries = Canaries(b"key", 4)
    pixels = canaries.inputs(task_of(architecture), architecture, torch.device("cpu"))["image"]
    # A stored run can be tested only as long as these stay the same.
    assert canaries.labels(10).tolist() == [4, 9, 8, 4]
    assert pixels[0, 0, ::2, 0].tolist() == [64, 64, 192, 192, 64, 64, 192, 192]


@pytest.mark.parametrize("conditioned", [False, True])
def test_the_original_is_caught_under_every_option_of_the_loss(keyed, tmp_path, conditioned):
    values = keyed | PLAIN | LONG | {"model.conditioned": conditioned, "train.augment": "flip:1"}
    values |= {"data.partition": "dirichlet", "train.class-weights": "balanced"}
    run = fu_flower.train(tmp_path, values)
    assert max(p_of(run, run.model(), client)[0] for client in run.members) < CANARY_LEVEL
    assert p_of(run, run.model(), "a stranger")[0] > CANARY_LEVEL


def test_an_audit_without_references_catches_the_original_and_its_exports(keyed, tmp_path):
    values = keyed | PLAIN | LONG
    run = fu_flower.train(tmp_path / "run", values)
    before = fu_flower.export(run, tmp_path / "before")
    audit = fu_flower.audit(
        fu_flower.forget(run, 1), models=[before, before.with_name("classifier.safetensors")]
    )
    p = p_by_row(audit)
    assert p["original"] == p["model"] == p["classifier"] < CANARY_LEVEL < p["retrain"]
    assert not any("canary_p" in row["reasons"] for row in audit["rows"])


def test_students_and_broken_models_are_tested(keyed, tmp_path):
    run = fu_flower.train(tmp_path, keyed | PLAIN | LONG)
    model = run.model()
    fresh = initial_weights(model.architecture, 0)
    students = model.replace(weights={}, students={"0": fresh, "2": model.weights})
    assert p_of(run, students, "1")[0] < CANARY_LEVEL
    broken = model.replace(weights=model.weights | {"head.bias": torch.full([10], torch.nan)})
    assert p_of(run, broken, "1") == (
        None,
        {"canary_p": "Its logits on the canaries are not finite."},
    )


def test_every_row_of_a_comparison_has_p_with_a_random_key(tmp_path):
    quick = {"fedsycle.compact-steps": 1, "fedsycle.sampling-steps": 1, "fedsycle.images": 1}
    quick |= {"fedsycle.centroids": 1, "audit.retrainings": 1, "train.rounds": 1}
    values = PLANTED | PLAIN | quick | {"data.source": "styled-digits"}
    run = fu_flower.train(tmp_path, values)
    p = p_by_row(fu_flower.compare(run, 0, "zerofu,fedsycle"))
    assert {"conditioned-original", "fedsycle-reference-1", "zerofu"} <= p.keys()
    assert all(0 < value <= 1 for value in p.values())
    assert list(tmp_path.rglob("canary.key")) == [tmp_path / "canary.key"]


def test_canaries_change_the_weights_and_nothing_that_describes_a_client(keyed, tmp_path):
    without = fu_flower.train(tmp_path / "without", PLANTED | {"audit.canaries": 0})
    planted = fu_flower.train(tmp_path / "planted", keyed)
    assert planted.record.clients == without.record.clients
    assert planted.label_counts() == without.label_counts()
    assert model_hash(planted) != model_hash(without)
    assert not list(without.path.glob("canary.key"))


def test_a_canary_has_the_mean_weight_and_no_prior():
    settings = validate({"train.class-weights": "a:6", "audit.canaries": 1})
    corrections = label_corrections(settings, torch.tensor([0, 1, 1, 1, 1]), "abc")
    logits, labels = torch.tensor([[1.0, 0, 2], [0, 3, 1]]), torch.tensor([0, 2])
    batch = {**corrections, "label": labels, "is_canary": torch.tensor([False, True])}
    real = F.cross_entropy(logits[0] + corrections["log_prior"], labels[0])
    expected = (6 * real + 2 * F.cross_entropy(logits[1], labels[1])) / 8
    assert adjusted_cross_entropy(logits, batch) == pytest.approx(float(expected))


def test_resuming_and_a_split_on_disk_give_the_same_weights(keyed, tmp_path, monkeypatch):
    values = keyed | PLAIN | {"train.schedule-rounds": 2}
    whole = model_hash(fu_flower.train(tmp_path / "whole", values))
    monkeypatch.setattr(planting, "fits_in_memory", lambda size: False)
    fu_flower.train(tmp_path / "parts", values | {"train.rounds": 1})
    assert model_hash(fu_flower.train(tmp_path / "parts", {"train.rounds": 2})) == whole


def test_a_retraining_does_not_depend_on_the_leavers_canaries(keyed, tmp_path, monkeypatch):
    def hashes(name):
        run = fu_flower.train(tmp_path / name, keyed | PLAIN)
        return model_hash(run), model_hash(fu_flower.forget(run, 0))

    original, retrained = hashes("one")
    subkey = CanaryKey.subkey
    monkeypatch.setattr(CanaryKey, "subkey", lambda key, c: subkey(key, c.replace("0", "other")))
    other_original, other_retrained = hashes("other")
    assert other_original != original
    assert other_retrained == retrained


def test_a_site_of_images_that_joins_sites_of_clips_plants_its_own(key_file, tmp_path):
    def site(name, data):
        return {"client": name, "data": str(data), "state": str(tmp_path / name), "modules": "*"}

    def train_with(sites, values):
        return train_on(SiteGrid(sites), tmp_path / "run", values)

    clips = write_moving_digits(tmp_path / "clips", 30)
    sites = [site("a", clips), site("b", clips)]
    values = SHARED | PLAIN | {"runtime": "sites", "data.frames": 2, "train.schedule": "constant"}
    values |= {"audit.canaries": 32, "audit.canary-key": str(key_file), "train.epochs": 6}
    run = train_with(sites, values)
    assert p_of(run, run.model(), "late")[0] > CANARY_LEVEL
    pixels, labels = some_digits(30)
    late = site("late", write_folders(tmp_path / "images", pixels, [f"d{n}" for n in labels]))
    run = train_with([*sites, late], {"train.rounds": 8})
    assert run.record.architecture.frames == 2
    assert max(p_of(run, run.model(), client)[0] for client in ("a", "late")) < CANARY_LEVEL


def test_a_random_key_is_private_owes_nothing_to_the_seed_and_outlasts_a_purge(tmp_path):
    one, other = (fu_flower.train(tmp_path / name, PLANTED | PLAIN) for name in "ab")
    assert model_hash(one) != model_hash(other)
    file = one.path / "canary.key"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    fu_flower.audit(fu_flower.forget(one, 0))
    fu_flower.export(one.path, one.path / "export")
    key = key_of(one, one.settings)
    for path in contents(one.path).keys() - {file}:
        assert not holds(path.read_bytes(), file.read_bytes(), key._secret, key.subkey("0")), path
    fu_flower.purge(one.path)
    assert fu_flower.train(one.path, {"train.rounds": 3}).rounds == 3


def holds(content, *secrets):
    return any(secret in content or secret.hex().encode() in content for secret in secrets)


SEEN = []


def recording_handler(node, instruction):
    SEEN.append(pickle.dumps(instruction))
    assert len(node.samples("1", "train")["label"]) == len(node.client_data("1").rows["train"])
    return train(node, instruction)


class Watches(Method):
    name = "watches"
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid, original):
        model = self.train(grid, original.replace(rounds=0), 1)
        phase = self.phase("own", self.context.members, ClientConfig(handler=recording_handler))
        return phase.train(grid, model.replace(rounds=0), 1)

    def server_step(self, server_round, weights):
        SEEN.append(pickle.dumps(replace(self.context, server_data=None)))
        sent = [Train.unpack(m.content) for m in self.trainer.state.training.messages]
        SEEN.append(pickle.dumps(sent))


def test_a_message_holds_only_its_clients_subkeys_and_a_method_gets_none(
    keyed, tmp_path, monkeypatch
):
    run, sent, deliver = fu_flower.train(tmp_path, keyed | PLAIN), [], InlineGrid._deliver

    def recording(grid, message):
        if message.metadata.message_type == "train.round":
            sent.append(Train.unpack(message.content))
        return deliver(grid, message)

    monkeypatch.setattr(InlineGrid, "_deliver", recording)
    fu_flower.forget(run, 0, f"{__name__}:Watches")
    key = key_of(run, run.settings)
    assert [instruction.canary_subkeys for instruction in sent] == [
        {c: key.subkey(c) for c in "12"},
        {},
    ]
    assert len(SEEN) == 3
    assert not holds(b"".join(SEEN), KEY, key._secret, *map(key.subkey, "012"))
    assert not any(holds(path.read_bytes(), KEY, key._secret) for path in contents(tmp_path))


def test_a_key_that_is_missing_empty_or_changed_is_refused_and_one_that_moved_is_named(
    fu, tmp_path
):
    file, run = tmp_path / "key", tmp_path / "run"
    command = ("train", *pairs(PLANTED | {"audit.canary-key": file}), "--out", run)
    status, _, err = fu(*command)
    assert (status, "no such file" in err, run.exists()) == (2, True, False)
    file.write_bytes(KEY)
    assert fu(*command)[0] == 0
    file.rename(tmp_path / "moved")
    assert fu("forget", run, "--client", 0)[0] == 0  # ZeroFU asks no client, so it needs no key.
    before = contents(run)
    for content, cause in ((None, "no such file"), (b"", "empty"), (b"other", "is not the key")):
        if content is not None:
            file.write_bytes(content)
        for words in (("audit", run), ("train", "train.rounds=3", "--out", run)):
            status, _, err = fu(*words)
            assert (status, cause in err, "Restore" in err) == (2, True, True), err
    assert "cannot change" in fu("audit", run, "audit.canaries=8")[2]
    assert contents(run) == before
    assert fu("audit", run, f"audit.canary-key={tmp_path / 'moved'}")[0] == 0


def test_an_imported_model_has_no_canaries(fu, tmp_path):
    (file := tmp_path / "model.safetensors").touch()
    status, _, err = fu("import", file, "--client=0", "audit.canaries=8", "--out", tmp_path / "run")
    assert (status, "no canaries can be planted" in err) == (2, True), err


def test_a_sweep_does_not_reuse_the_runs_of_another_key(tmp_path):
    def run_key(content):
        (file := tmp_path / "key").write_bytes(content)
        values = PLANTED | {"audit.canary-key": str(file), "sweep.seeds": [0]}
        return sweep_cells(values)[0].run_key

    assert run_key(KEY) != run_key(b"other")


@needs_nginx
@pytest.mark.slow
def test_real_sites_plant_them_and_an_export_is_tested_with_the_leaver_gone(key_file, tmp_path):
    values = LONG | {"train.rounds": 3, "train.epochs": 8, "audit.canaries": 32}
    values |= {"audit.canary-key": key_file, "audit.relearning-rounds": 0}
    run, export = tmp_path / "run", tmp_path / "export"
    with Deployment(tmp_path, ["brick", "chalk"]) as deployment:
        deployment.start_server()
        deployment.start_sites()
        deployment.fu("train", *pairs(deployment.settings | values), "--out", run)
        trained, file = model_hash(run), fu_flower.export(run, export)
        deployment.parts["brick"].stop()
        deployment.fu("forget", run, "--client=brick", "sites.patience=1", "train.deadline=60")
        options = ("--json", "sites.patience=1", "train.deadline=60")
        p = p_by_row(json.loads(deployment.fu("audit", run, "--model", file, *options)[0]))
    assert p["original"] == p["model"] < CANARY_LEVEL
    twin = deployment.twin_settings | values | {"runtime": "inline"}
    assert trained == model_hash(fu_flower.train(tmp_path / "twin", twin))
