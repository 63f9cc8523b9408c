"""Every method on torchvision's ResNet-18, and on a classifier of the user's."""

import pytest
import torch
from support.files import some_digits, write_folders
from support.methods import FOR_CLIENTS, SMALL

import fu_flower
from fu_flower.data.simulated import simulate
from fu_flower.models import restore
from fu_flower.store.model import Model
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent

pytestmark = pytest.mark.slow
BRIEF = SMALL | {"data.limit": 90, "data.clients": 3, "train.rounds": 2, "train.batch-size": 32}
BRIEF |= {f"{name}.batch-size": 8 for name in ("fedgkt", "fedbadt")}


@pytest.mark.parametrize("name", ["resnet18", "support.backbones:classifier"])
def test_every_method_gives_finite_outputs_and_leaves_its_teacher_alone(
    name, tmp_path, monkeypatch
):
    created = []

    def noted(models, architecture, weights, *rest, make=TeacherStudent.__init__):
        make(models, architecture, weights, *rest)
        created.append((models, {k: v.clone() for k, v in models.student.state_dict().items()}))

    monkeypatch.setattr(TeacherStudent, "__init__", noted)
    run = fu_flower.train(tmp_path, BRIEF | {"model.name": name, "train.prepare-for": "all"})
    original, rows = run.model(), fu_flower.compare(run, "0")["rows"]
    assert {row["id"] for row in rows if row["verdict"]} >= set(FOR_CLIENTS)

    results = [Model.load(path) for path in run.path.glob("**/comparisons/*/*/model.safetensors")]
    assert len(results) == len(FOR_CLIENTS)
    batch = {"image": torch.randint(256, (4, 16, 16, 1), dtype=torch.uint8)}
    for model in results:
        assert all((v >= 0).all() for k, v in model.weights.items() if k.endswith("running_var"))
        network = restore(model.architecture, model.weights)
        assert network.logits(batch | {"content": torch.ones(4, 192)}).isfinite().all()

    assert len(created) == 4
    for models, start in created:
        teacher, student = models.teacher.state_dict(), models.student.state_dict()
        assert all(teacher[key].equal(value) for key, value in original.weights.items())
        assert all(teacher[key].data_ptr() != value.data_ptr() for key, value in student.items())
        assert not student["head.weight"].equal(start["head.weight"])


def test_after_a_dark_and_a_bright_client_the_export_scores_as_the_audit_says(tmp_path):
    pixels, labels = some_digits(240)
    for client, rows, shade in (
        ("dark", slice(160), 0),
        ("bright", slice(160, 200), 190),
        ("gone", slice(200, 240), 90),
    ):
        write_folders(tmp_path / "data" / client, pixels[rows] // 4 + shade, labels[rows])
    given = {"data.source": tmp_path / "data", "data.partition": "natural", "data.limit": None}
    given |= {"model.name": "resnet18", "data.public": 0, "forget.method": "retrain"}
    run = fu_flower.forget(fu_flower.train(tmp_path / "run", BRIEF | given), "gone")
    fu_flower.export(run, tmp_path / "model")
    exported, right = torch.export.load(tmp_path / "model" / "model.pt2").module(), []
    for client in run.members:
        test = simulate(run.settings)[client].read("test")
        right += (
            exported(torch.from_numpy(test.inputs)).argmax(1).numpy() == test.labels.codes
        ).tolist()
    audited = fu_flower.audit(run)["rows"][-1]["metrics"]["retained_acc"]
    assert audited == pytest.approx(sum(right) / len(right))
    counters = [v for k, v in run.model().weights.items() if k.endswith("num_batches_tracked")]
    assert {(v.dtype, v.ndim) for v in counters} == {(torch.int64, 0)}
