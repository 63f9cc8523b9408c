"""ZeroFU's recipe `rehearsal`, and the class moments that it rests on."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.internals import context_of, moments_path, node_of
from support.runs import LIGHT, model_hash
from torch import nn

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.clients import zerofu as at_clients
from fu_flower.engine import Hardware, seeded
from fu_flower.models import build, initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import extension_of
from fu_flower.strategies import ZeroFU, make_trainer
from fu_flower.strategies.training.stand_ins import StandIns, rehearse
from fu_flower.tasks.pixels import to_input
from fu_flower.zerofu.distillation import pool
from fu_flower.zerofu.distillation.kept_layers import confine, low_layers
from fu_flower.zerofu.distillation.moment_generator import MomentGenerator
from fu_flower.zerofu.distillation.pool import herd
from fu_flower.zerofu.distillation.rehearsal import Rehearsal
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.moments import AllFeatures, FixedFeatures, measure, pooled
from fu_flower.zerofu.options import ZeroFUOptions

pytestmark = pytest.mark.light

SHAPE = Architecture(backbone="cnn", channels=1, image_size=16, classes=3, conditioned=True)
NORMED = SHAPE.model_copy(update={"backbone": "support.backbones:normed"})
RETAINED, LEAVERS = torch.tensor([[9, 1, 0], [0, 7, 0]]), torch.tensor([[0, 2, 8]])


def images(count, shape=SHAPE):
    with seeded(count):
        size = count, shape.image_size, shape.image_size, shape.channels
        return torch.randint(256, size, dtype=torch.uint8)


def rehearsal_of(shape=SHAPE, hardware=None, teacher=None, published=None, **changes):
    features = AllFeatures(shape, published or {})
    labels = [torch.repeat_interleave(row) for row in RETAINED]
    moments = [measure(features, images(len(classes), shape), classes) for classes in labels]
    teacher = teacher or initial_weights(shape, 0)
    given = shape, teacher, RETAINED, LEAVERS, hardware or Hardware(), None
    options = ZeroFUOptions(**{"rounds": 3, "steps": 2, "batch_size": 8} | changes)
    return Rehearsal(TeacherStudent(*given), initial_weights(shape, 1), moments, options, 5)


def student_of(shape=SHAPE, hardware=None, **changes):
    rehearsal = rehearsal_of(shape, hardware, **changes)
    return rehearsal.distil(initial_weights(shape, 1) | rehearsal.kept)


def recipe_of(run):
    return Run.open(run).record.requests[-1].settings["zerofu.recipe"]


def test_pooled_moments_are_those_of_all_images_but_of_no_tiny_class():
    features, pixels = AllFeatures(SHAPE, {}), images(310)
    labels = torch.tensor([0] * 300 + [0] * 6 + [2] * 4)
    parts = [
        measure(features, pixels[rows], labels[rows]) for rows in (slice(300), slice(300, 310))
    ]
    assert [(part.classes.tolist(), part.counts.tolist()) for part in parts] == [
        ([0], [300]),
        ([0], [6]),
    ]
    together, values = pooled(parts, 3), features(pixels[:306])
    assert together.counts.tolist() == [306]
    torch.testing.assert_close(together.mean[0], values.mean(0), atol=2e-3, rtol=2e-3)
    torch.testing.assert_close(together.spread[0], values.std(0), atol=2e-3, rtol=2e-3)


def test_the_features_of_stored_moments_do_not_change():
    ramp = torch.linspace(-1, 1, 256).square().view(1, 1, 16, 16)
    features = FixedFeatures(SHAPE)
    assert features.widths == [256, 256, 1536, 2304, 512]
    sums = [float(group.sum()) for group in features(ramp)]
    assert sums == pytest.approx([86.003, 21.201, 168.573, 196.208, -9.027], rel=1e-3)


def test_herding_comes_nearer_to_the_mean_than_chance():
    with seeded(0):
        points = torch.randn(300, 20)
        chosen = herd(points @ points.T, 6)
    assert len(set(chosen.tolist())) == 6
    assert points[chosen].sum(0).norm() < 0.5 * (6 * 20) ** 0.5


@pytest.mark.parametrize(("size", "channels"), [(16, 1), (20, 3), (48, 1)])
def test_the_student_keeps_the_rehearsals_conditions_and_statistics(size, channels):
    shape = NORMED.model_copy(update={"image_size": size, "channels": channels})
    student, rehearsal = student_of(shape, kept_layers=0), initial_weights(shape, 1)
    for name, value in student.items():
        is_kept = (
            name.startswith(("embeddings", "condition")) or "running" in name or "num_" in name
        )
        assert value.isfinite().all()
        assert torch.equal(value, rehearsal[name]) == is_kept, name


@pytest.mark.parametrize(
    "change", [{"feature_loss": False}, {"beta": 0}, {"gamma": 0}, {"damping": 0}]
)
def test_each_loss_takes_part(change):
    name = "backbone.0.weight"
    students = (student_of(kept_layers=0, **own) for own in ({}, change))
    assert not torch.equal(*(student[name] for student in students))


@pytest.mark.parametrize(
    ("size", "count", "layers"), [(28, 0, ""), (28, 1, "0"), (28, 9, "03"), (16, 2, "")]
)
def test_the_student_keeps_only_convolutions_that_see_little_of_an_image(size, count, layers):
    shape = SHAPE.model_copy(update={"image_size": size})
    student, teacher = student_of(shape, kept_layers=count), initial_weights(shape, 0)
    drawn = [name for name in student if name.startswith("backbone") and name.endswith("bias")]
    same = [name for name in drawn if student[name].equal(teacher[name])]
    assert same == [f"backbone.{layer}.bias" for layer in layers]


def test_a_kept_convolution_loses_what_it_learnt_of_patterns_that_the_images_lack():
    shape = SHAPE.model_copy(update={"image_size": 28})
    first, trained = initial_weights(shape, 1), initial_weights(shape, 0)
    kept, plain = low_layers(shape, trained, 2), torch.full((4, 1, 28, 28), 0.7)
    pattern = (torch.arange(28.0)[:, None] + torch.arange(28.0)).remainder(2).expand(1, 1, -1, -1)

    def centre(own, inputs):
        network = build(shape)
        network.load_state_dict(trained | own)
        return network.backbone[:4](inputs)[0, :, 6, 6].detach()

    network = build(shape)
    network.load_state_dict(trained)
    confined = confine(network, kept, first, plain)
    assert confined["backbone.0.weight"].equal(trained["backbone.0.weight"])
    torch.testing.assert_close(centre(confined, plain), centre(kept, plain), atol=1e-4, rtol=0)
    undone = kept | {"backbone.3.weight": first["backbone.3.weight"]}
    learnt, left = (
        (centre(own, 3 - 6 * pattern) - centre(undone, 3 - 6 * pattern)).norm()
        for own in (kept, confined)
    )
    assert left < 0.8 * learnt


def test_a_pool_that_is_too_large_to_cache_gives_the_same_samples(monkeypatch):
    samples, batch = torch.randn(2, 3, 4), {"mixing": torch.tensor([0.0, 0.25])}
    places = {"label": [1, 0], "slot": [2, 1], "other_label": [0, 1], "other_slot": [0, 0]}
    batch |= {name: torch.tensor(values) for name, values in places.items()}
    wanted = 2 * torch.stack([samples[1, 2], 0.75 * samples[0, 1] + 0.25 * samples[1, 0]])
    for most in (0, 100):
        monkeypatch.setattr(pool, "_MOST_CACHED", most)
        torch.testing.assert_close(pool.Pool(samples, lambda rows: 2 * rows)(batch), wanted)


def test_the_rehearsals_images_owe_nothing_to_the_teacher():
    def inputs(teacher):
        rehearsal = rehearsal_of(teacher=initial_weights(SHAPE, teacher), kept_layers=0)
        return rehearsal._pool._rows

    assert inputs(0).equal(inputs(2))


def test_gaussian_images_have_their_classs_mean_and_spread():
    pixels = torch.cat([images(400) // 4 + 60, images(401) // 8 + 150])
    moments = measure(AllFeatures(SHAPE, {}), pixels, torch.tensor([0] * 400 + [1] * 401))
    with seeded(0):
        drawn = MomentGenerator(SHAPE, moments, ZeroFUOptions(), Hardware()).gaussian_images()
    for made, real in zip(drawn, to_input(pixels).split([400, 401]), strict=False):
        assert made.mean().item() == pytest.approx(real.mean().item(), abs=0.01)
        assert made.std(0).mean().item() == pytest.approx(real.std(0).mean().item(), rel=0.1)


def test_cuda_graphs_compute_what_eager_cuda_does(gpu, caplog):
    captured, eager = (student_of(SHAPE, Hardware(gpu, 1, g)) for g in (True, False))
    assert "eagerly" not in caplog.text
    assert all((captured[name] - eager[name]).abs().mean() < 2e-4 for name in eager)


@pytest.mark.parametrize(
    "values", [{}, {"train.algorithm": "fedprox", "train.proximal-mu": 5, "train.epochs": 2}]
)
def test_stand_ins_with_the_clients_own_images_repeat_their_training(tmp_path, values):
    run = fu_flower.train(tmp_path / "run", LIGHT | {"train.batch-size": 512} | values)
    node = node_of(run)
    held = [node.samples(client, "train") for client in run.members]
    pixels, labels = (torch.cat([samples[key] for samples in held]) for key in ("image", "label"))
    rows = torch.arange(len(labels)).split([len(samples["label"]) for samples in held])
    slots = {
        c: indices[labels[indices].argsort()] for c, indices in zip(run.members, rows, strict=True)
    }
    counts = {client: torch.tensor(row) for client, row in run.label_counts().items()}
    stand_ins, shape = StandIns(counts, slots, 4000, 0, 0), run.record.architecture
    eq_14 = extension_of(shape).loss(run.settings)

    def loss(network, batch):
        return eq_14(network, batch | {"image": pixels[batch["slot"]]})

    trainer = make_trainer(context_of(run, "train", tmp_path))
    weights = rehearse(trainer, trainer.fresh(shape), run.rounds, stand_ins, build(shape), loss)
    torch.testing.assert_close(weights, dict(run.model().weights), atol=1e-4, rtol=0)


def test_a_round_of_the_rehearsal_does_not_grow_with_the_data():
    counts = {"large": torch.tensor([60_000, 30_000]), "small": torch.tensor([0, 10_000])}
    slots = {
        client: torch.zeros(int(row.sum()), dtype=torch.int64) for client, row in counts.items()
    }
    stand_ins = StandIns(counts, slots, 200, 0.5, 0)
    assert [len(stand_ins.samples(client)["label"]) for client in counts] == [180, 20]


def test_the_leavers_moments_are_not_used_and_go_with_its_purge(trained, tmp_path):
    run = Run.open(trained)
    paths = {name: moments_path(run, client) for name, client in run.members.items()}
    assert all(path.exists() for path in paths.values())
    copy = shutil.copytree(trained, tmp_path / "copy")
    (copy / paths["0"].relative_to(run.path)).write_bytes(b"unreadable")
    assert model_hash(fu_flower.forget(copy, 0)) == model_hash(fu_flower.forget(trained, 0))
    fu_flower.purge(trained)
    assert [name for name, path in paths.items() if not path.parent.exists()] == ["0"]
    fu_flower.forget(trained, 1)
    assert recipe_of(trained) == "rehearsal"


def test_without_moments_it_says_that_it_uses_guided_until_training_asks_again(trained, caplog):
    shutil.rmtree(Run.open(trained).path / "moments")
    before = fu_flower.forget(trained, 0).record.requests
    assert "ZeroFU uses the recipe `guided`" in caplog.text
    assert recipe_of(trained) == "guided"
    assert fu_flower.forget(trained, 0).record.requests == before
    fu_flower.train(trained, {"train.prepare-for": "zerofu", "zerofu.recipe": "rehearsal"})
    fu_flower.forget(trained, 0, "zerofu")
    assert recipe_of(trained) == "rehearsal"


@pytest.fixture
def published(tmp_path):
    """The settings of a pretrained backbone that is too deep to learn from generated images."""
    with seeded(0):
        save_file(deep(1, 16).state_dict(), tmp_path / "deep.safetensors")
    values = {"model.name": f"{__name__}:deep", "model.weights": tmp_path / "deep.safetensors"}
    return LIGHT | values | {"model.conditioned": True, "data.concentration": 0.5}


def deep(channels, size):
    layers = [nn.Linear(channels * size**2, 64), *(nn.Linear(64, 64) for _ in range(4))]
    for layer in layers:
        nn.init.orthogonal_(layer.weight)
    return nn.Sequential(nn.Flatten(), *layers)


@pytest.mark.parametrize("freeze", ["backbone", "1"])
def test_a_pretrained_backbone_comes_through_a_request_as_it_was_published(
    tmp_path, published, freeze
):
    values = {"model.freeze": freeze, "train.rounds": 8, "zerofu.rounds": 30, "data.limit": 800}
    run = fu_flower.train(tmp_path / "run", published | values)
    before = fu_flower.evaluate(run)["accuracy"]
    weights = fu_flower.forget(run, 0, "zerofu").model().weights
    assert recipe_of(run.path) == "rehearsal"
    for name, value in load_file(published["model.weights"]).items():
        assert weights[f"backbone.{name}"].equal(value)
    assert fu_flower.evaluate(run)["accuracy"] > before - 0.1 > 0.6


def test_moments_without_the_backbones_features_still_serve(tmp_path, published, monkeypatch):
    monkeypatch.setattr("fu_flower.strategies.zerofu.has_own_features", lambda shape: False)
    run = fu_flower.train(tmp_path / "run", published)
    monkeypatch.undo()
    fu_flower.forget(run, 0, "zerofu", force=True)
    assert recipe_of(run.path) == "rehearsal"


class Renamed(ZeroFU):
    name = "renamed"


def test_a_subclass_of_another_name_falls_back_under_its_own_keys(trained):
    shutil.rmtree(Run.open(trained).path / "moments")
    values = {"renamed.rounds": 1, "renamed.steps": 1}
    (request,) = fu_flower.forget(trained, 0, f"{__name__}:Renamed", values).record.requests
    assert request.settings["renamed.recipe"] == "guided"
    assert not any(key.startswith("zerofu.") for key in request.settings)


def test_another_recipe_keeps_no_moments(tmp_path):
    run = fu_flower.train(tmp_path / "run", LIGHT | {"zerofu.recipe": "guided"})
    assert not (run.path / "moments").exists()


def test_moments_that_do_not_fit_are_not_kept(tmp_path, monkeypatch, caplog):
    def narrow(*given):
        moments = measure(*given)
        return moments._replace(mean=moments.mean[:, 1:].contiguous())

    monkeypatch.setattr(at_clients, "measure", narrow)
    run = fu_flower.train(tmp_path / "run", LIGHT)
    assert "its moments do not fit this run" in caplog.text
    assert not any(moments_path(run, client).exists() for client in run.members.values())


def test_a_damaged_file_of_moments_is_named(trained):
    run = Run.open(trained)
    moments_path(run, run.members["1"]).write_bytes(b"half a file")
    with pytest.raises(BadInput, match=r"is damaged\. Delete it"):
        fu_flower.forget(trained, 0)
