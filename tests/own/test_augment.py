"""`train.augment`: what each change does, and which training it reaches."""

import pytest
import torch
from support.methods import SMALL
from support.pretend_gpu import pretend_gpus
from support.series import SENSORS, SeriesTask

import fu_flower
from fu_flower import BadInput
from fu_flower.engine import Hardware, LocalTrainer, Schedule, Workload, snapshot
from fu_flower.models import build, cross_entropy
from fu_flower.models.architecture import Architecture
from fu_flower.tasks.augment import ImageAugmentation
from fu_flower.tasks.image import ImageTask

CHANGES = ["crop", "shift", "rotate", "flip", "vertical-flip", "colour", "grey", "erase"]


def noise(*shape, seed=0):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(seed)).byte()


def changed(pixels, *changes):
    augmentation = ImageTask(3, 16).augmentation(changes)
    uniform = torch.rand(len(pixels), augmentation.draws, generator=torch.manual_seed(1))
    return augmentation({"image": pixels}, uniform)["image"]


@pytest.mark.parametrize("change", CHANGES)
def test_each_sample_gets_its_own_change_and_a_clips_frames_the_same(change):
    images = noise(1, 16, 16, 3).repeat(40, 1, 1, 1)
    new = changed(images, change)
    assert (new.shape, new.dtype) == (images.shape, torch.uint8)
    assert len(new.unique(dim=0)) > 1
    assert len(images.unique(dim=0)) == 1
    clips = changed(images[:, None].repeat(1, 3, 1, 1, 1), change)
    assert (clips == clips[:, :1]).all()
    torch.testing.assert_close(clips[:, 0], new, atol=1, rtol=0)


def test_flips_and_grey_are_exact():
    images = noise(4, 16, 16, 3)
    assert changed(images, "flip:1").equal(images.flip(2))
    assert changed(images, "vertical-flip:1").equal(images.flip(1))
    luma = (images.float() @ torch.tensor([0.299, 0.587, 0.114]))[..., None].expand_as(images)
    torch.testing.assert_close(changed(images, "gray:1").float(), luma, atol=0.51, rtol=0)


def coordinates(size=64):
    """Return images whose first two channels are four times each pixel's row and column."""
    rows, columns = torch.meshgrid(*[4 * torch.arange(size)] * 2, indexing="ij")
    return torch.stack([rows, columns, rows], dim=-1).byte().repeat(200, 1, 1, 1)


def test_amounts_bound_the_geometry():
    crops = changed(coordinates(), "crop:0.5").float()
    sides = (crops.amax(dim=(1, 2)) - crops.amin(dim=(1, 2)))[:, :2] / 252
    assert 0.48 < sides.prod(1).min() < 0.55 < 0.95 < sides.prod(1).max()
    assert (crops[:, 2:, :, 0] > crops[:, :-2, :, 0]).all(), "a crop reached beyond the image"

    shifts = (changed(coordinates(), "shift:0.25")[:, 32, 32, :2].float() - 128) / 4
    assert 15 < shifts.abs().max() <= 16

    turned = changed(coordinates(), "rotate:30").float()
    down, across, _ = (turned[:, 32, 52] - turned[:, 32, 12]).unbind(1)
    assert 28 < torch.atan2(down, across).rad2deg().abs().max() < 31


def test_erase_paints_one_rectangle_in_the_share_of_samples_that_is_asked():
    erased = changed(torch.zeros(400, 16, 16, 1).byte(), "erase:0.25")[..., 0] > 0
    assert 0.18 < erased.flatten(1).any(1).float().mean() < 0.32
    assert erased.equal(erased.any(2, keepdim=True) & erased.any(1, keepdim=True))


def test_the_weights_are_the_same_on_every_path_of_the_engine(caplog):
    shape = Architecture(
        backbone="fu_flower.testing:backbone", channels=3, image_size=16, classes=4, mean=(0.3,)
    )
    model = build(shape)
    data = [{"image": noise(n, 16, 16, 3, seed=n), "label": torch.arange(n) % 4} for n in (7, 11)]

    def trained(hardware, changes=CHANGES):
        schedule = Schedule(2, 4, augmentation=changes and model.task.augmentation(changes))
        trainer = LocalTrainer(model, cross_entropy, schedule, hardware)
        results = {}
        for seed in (1, 2):
            workloads = [Workload(f"{seed}-{n}", samples, seed) for n, samples in enumerate(data)]
            results |= {
                r.workload.name: r.weights for r in trainer.run(snapshot(model), workloads, 0.1)
            }
        return results

    alone = trained(Hardware())
    torch.testing.assert_close(trained(Hardware(workers=2)), alone, atol=0, rtol=0)
    for free in (1 << 40, 0):
        with pretend_gpus() as gpu:
            gpu.free = free
            on_gpu = trained(Hardware(torch.device("cuda"), 2))
        torch.testing.assert_close(on_gpu, alone)
        assert (gpu.faults, gpu.replays > 0) == ([], True)
    assert "eagerly" not in caplog.text
    assert not trained(Hardware(), None)["1-0"]["head.weight"].equal(alone["1-0"]["head.weight"])


def test_only_ordinary_training_is_augmented(tmp_path, monkeypatch):
    seen, call = [], ImageAugmentation.__call__

    def counted(self, batch, uniform):
        seen.append(len(uniform))
        return call(self, batch, uniform)

    monkeypatch.setattr(ImageAugmentation, "__call__", counted)
    values = {"train.augment": "shift", "train.rounds": 1, "forget.method": "fedquit"}
    run = fu_flower.train(tmp_path, SMALL | values | {"audit.retrainings": 1})
    examples = {name: client.examples for name, client in run.members.items()}
    retained = sum(examples.values()) - examples["1"]
    assert sum(seen) == sum(examples.values())
    seen.clear()
    fu_flower.forget(run, "1", "fedquit", {"fedquit.recovery-rounds": 1})
    assert sum(seen) == retained, "recovery is augmented, and the leaver's distillation is not"
    seen.clear()
    fu_flower.audit(run)
    assert sum(seen) == retained, "the reference is augmented, and scoring is not"


def test_a_task_without_augmentation_or_normalisation_refuses_them():
    with pytest.raises(BadInput, match="series task has no augmentation"):
        SeriesTask(SENSORS).augmentation(["flip"])
    with pytest.raises(BadInput, match=r"series task takes no model\.mean"):
        SeriesTask(SENSORS).with_normalisation([0.1], [])
