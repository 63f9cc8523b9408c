import math
import shutil

import pytest
import torch
import torch.nn.functional as F
from support.files import some_digits, write_idx
from support.runs import LIGHT, PLAIN_SGD, model_hash

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.engine import Hardware, distillation_loss, seeded
from fu_flower.models import build, initial_weights, restore
from fu_flower.models.architecture import Architecture
from fu_flower.tasks.pixels import to_input
from fu_flower.zerofu.distillation import distil, losses, teacher_student
from fu_flower.zerofu.network import PersonalisedLoss
from fu_flower.zerofu.options import ZeroFUOptions

pytestmark = pytest.mark.light

SHAPE = Architecture(backbone="cnn", channels=1, image_size=16, classes=3, conditioned=True)
NORMED = SHAPE.model_copy(update={"backbone": "support.backbones:normed"})
RETAINED, LEAVERS = torch.tensor([[9, 1, 0], [0, 7, 0]]), torch.tensor([[0, 2, 8]])
SHORT = {"rounds": 3, "steps": 2, "batch_size": 8}


def student_of(weights, architecture=SHAPE, hardware=None, **settings):
    settings = ZeroFUOptions(**SHORT | settings)
    return distil(architecture, weights, RETAINED, LEAVERS, settings, hardware or Hardware(), 5)


def test_the_training_loss_follows_the_papers_equations():
    network, shares, labels = build(SHAPE), torch.tensor([0.5, 0.5, 0.0]), torch.tensor([0, 1])
    with seeded(0):
        pixels = torch.randint(256, (2, 16, 16, 1), dtype=torch.uint8)
    table, module, f = network.embeddings, network.condition, network.backbone(to_input(pixels))
    personal, general = (
        F.relu(module.bias(c) + (module.weight(c) + 1) * f)
        for c in ((table[0] + table[1]) / 2, table.mean(0))
    )
    entropy = F.cross_entropy(network.head(torch.cat([personal, general], 1)), labels)
    embedding = F.cross_entropy(F.cosine_similarity(general[:, None], table[None], dim=2), labels)
    norm = table.square().sum() + sum(p.square().sum() for p in module.parameters())
    batch = {"image": pixels, "label": labels, "shares": shares}
    torch.testing.assert_close(
        PersonalisedLoss(True, 0.1)(network, batch), entropy + embedding + 0.1 * norm
    )
    ablated = PersonalisedLoss(False, 0.0)(network, batch)
    torch.testing.assert_close(ablated, entropy)
    assert torch.autograd.grad(ablated, table, allow_unused=True) == (None,)


def test_the_three_losses_on_cases_worked_by_hand():
    x, y = torch.tensor([[1.0, 0.0]]), torch.tensor([[1.0, 1.0]])
    assert losses.feature_loss(x, y) == pytest.approx(1 - 1 / math.sqrt(2))
    teacher = torch.tensor([[2 * math.log(3), 0.0]])  # At τ = 2 this is 3/4 and 1/4.
    assert distillation_loss(teacher, y, 2.0) == pytest.approx(
        4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    )
    attended = teacher_student.attention_map(torch.tensor([[[[1.0, 2.0]], [[math.sqrt(5), 2.0]]]]))
    torch.testing.assert_close(attended, torch.tensor([[0.6, 0.8]]))
    assert losses.attention_loss([attended, x], [x, x]) == pytest.approx(math.sqrt(0.8) / 2)


def test_the_targets_on_a_case_worked_by_hand():
    retained, leavers = torch.tensor([[9.0, 1, 0], [6, 0, 0]]), torch.tensor([[0.0, 4, 4]])
    damping = losses.class_damping(retained, leavers)
    assert damping.tolist() == pytest.approx([0, math.log(1.5 / 5.5), math.log(0.5 / 4.5)])
    assert losses.condition_weights(retained, leavers)[0].tolist() == pytest.approx(
        [1 / 164, 0, 163 / 164]
    )
    assert losses.condition_weights(retained[[1, 1]], retained[1:])[0].tolist() == [0.5, 0.5, 0]


def test_the_default_l2_keeps_the_conditions_apart_and_the_papers_does_not(tmp_path):
    def spread(name, values):
        longer = {"train.rounds": 8, "train.epochs": 3, "train.batch-size": 4, "train.lr": 0.1}
        small = {"model.name": "support.backbones:normed"}
        model = fu_flower.train(
            tmp_path / name, LIGHT | PLAIN_SGD | longer | small | values, progress=False
        ).model()
        personal, _ = restore(model.architecture, model.weights).modulations(torch.eye(10))
        return personal.scale.std(dim=0).mean()

    assert spread("default", {}) > 0.3 > 0.03 > spread("paper", {"zerofu.l2": 0.1})


@pytest.mark.parametrize("recipe", ["guided", "literal"])
def test_the_student_is_fresh_but_for_its_conditions_and_the_teacher_is_untouched(recipe):
    teacher = initial_weights(NORMED, 0)
    student = student_of(teacher, NORMED, recipe=recipe)
    torch.testing.assert_close(teacher, initial_weights(NORMED, 0), rtol=0, atol=0)
    for name, value in student.items():
        assert torch.equal(value, teacher[name]) == name.startswith(("embeddings", "condition")), (
            name
        )
    assert not torch.equal(
        student["head.weight"], student_of(teacher, NORMED, recipe=recipe, rounds=1)["head.weight"]
    )


@pytest.mark.parametrize("recipe", ["guided", "literal"])
def test_a_captured_round_computes_what_the_eager_one_does(recipe, gpu, caplog):
    teacher = initial_weights(SHAPE, 0)
    captured, eager = (
        student_of(teacher, SHAPE, Hardware(gpu, 1, g), recipe=recipe) for g in (True, False)
    )
    assert "eagerly" not in caplog.text
    assert all((captured[name] - eager[name]).abs().mean() < 2e-4 for name in eager)


@pytest.mark.parametrize(
    "change",
    [{"feature_loss": False}, {"beta": 0}, {"gamma": 0}, {"damping": 0}, {"leaver_weight": 0}],
)
def test_each_loss_takes_part(change):
    teacher = initial_weights(SHAPE, 0)
    with_it, without = student_of(teacher), student_of(teacher, **change)
    assert not torch.equal(with_it["backbone.0.weight"], without["backbone.0.weight"])


@pytest.mark.parametrize("student", ["shared", "per-client"])
def test_it_works_when_the_data_and_its_cache_are_gone(tmp_path, monkeypatch, student):
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    data = write_idx(tmp_path / "data", *some_digits())
    run = fu_flower.train(tmp_path / "run", LIGHT | {"data.source": data})
    before = model_hash(run)
    shutil.rmtree(data)
    shutil.rmtree(tmp_path / "cache")
    (request,) = fu_flower.forget(run, 1, "zerofu", {"zerofu.student": student}).record.requests
    assert (request.state, request.hash_before) == ("applied", before)
    assert request.hash_after == model_hash(run) != before
    with pytest.raises(BadInput, match="does not exist"):
        fu_flower.audit(run)


def test_a_student_for_each_client_is_audited_exported_and_not_trained_on(trained, tmp_path):
    fu_flower.forget(trained, 0, settings={"zerofu.student": "per-client"})
    students = Run.open(trained).model().students
    assert list(students) == ["1", "2", "3"]
    assert not torch.equal(students["1"]["head.weight"], students["2"]["head.weight"])
    assert fu_flower.audit(trained)["rows"][-1]["metrics"]["forgotten_acc_as_retained"] is not None
    assert fu_flower.export(trained, tmp_path / "model", client=2).exists()
    with pytest.raises(BadInput, match="--client: 1, 2, 3"):
        fu_flower.export(trained, tmp_path / "model")
    with pytest.raises(BadInput, match=r"zerofu\.student=shared"):
        fu_flower.train(trained, {"train.rounds": 3})
