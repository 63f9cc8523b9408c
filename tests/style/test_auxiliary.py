import pytest
import torch
from PIL import Image

from fu_flower.fedsycle.auxiliary import contact_sheet, generate
from fu_flower.utils.errors import RunFailed

STYLES = torch.tensor([[0.2], [0.6]])


class Scripted:
    """Puts the centroid in red, the label in green and the seed in blue."""

    id, batch_size = "scripted", 4

    def __init__(self, stop_after=None, spoil=None):
        self.calls, self.stop_after, self.spoil = 0, stop_after, spoil or {}

    def generate(self, centroid, labels, seeds):
        if self.calls == self.stop_after:
            raise KeyboardInterrupt
        self.calls += 1
        images = torch.empty(len(labels), 8, 8, 3)
        for image, label, seed in zip(images, labels, seeds, strict=True):
            image[:] = torch.tensor([centroid.item(), label / 255, seed % 251 / 255])
            if label in self.spoil:
                self.spoil[label](image)
        return images


def test_every_centroid_and_label_gets_its_images(tmp_path):
    generated = generate(Scripted(), STYLES, 3, 2, tmp_path, seed=0)

    assert (
        generated.labels.tolist() == generated.pixels[:, 0, 0, 1].tolist() == [0, 0, 1, 1, 2, 2] * 2
    )
    assert generated.centroids.tolist() == [0] * 6 + [1] * 6
    assert generated.pixels[:, 0, 0, 0].tolist() == [51] * 6 + [153] * 6
    assert len(generated.pixels.unique(dim=0)) == 12


@pytest.mark.parametrize("finished", range(4))
def test_resuming_generates_only_the_rest_and_gives_the_same_images(tmp_path, finished):
    whole = generate(Scripted(), STYLES, 3, 2, tmp_path / "whole", seed=0)
    with pytest.raises(KeyboardInterrupt):
        generate(Scripted(stop_after=finished), STYLES, 3, 2, tmp_path / "cut", seed=0)
    generator = Scripted()

    resumed = generate(generator, STYLES, 3, 2, tmp_path / "cut", seed=0)

    assert generator.calls == 4 - finished
    assert resumed.pixels.equal(whole.pixels)


def test_the_cache_serves_only_the_same_generator_seed_and_centroid(tmp_path):
    both = generate(Scripted(), STYLES, 2, 2, tmp_path, seed=0)
    alone = generate(Scripted(stop_after=0), STYLES[1:], 2, 2, tmp_path, seed=0)
    assert alone.pixels.equal(both.pixels[4:])

    generator = Scripted()
    generate(generator, STYLES, 2, 2, tmp_path, seed=1)
    generate(generator, STYLES + 0.1, 2, 2, tmp_path, seed=0)
    generator.id = "another"
    generate(generator, STYLES, 2, 2, tmp_path, seed=0)
    assert generator.calls == 6


def test_a_damaged_file_is_generated_again(tmp_path):
    first = generate(Scripted(), STYLES, 2, 2, tmp_path, seed=0)
    next(tmp_path.glob("*.safetensors")).write_bytes(b"cut")
    assert generate(Scripted(), STYLES, 2, 2, tmp_path, seed=0).pixels.equal(first.pixels)


def test_bad_images_are_dropped_and_still_counted_when_cached(tmp_path, caplog):
    spoil = {
        0: torch.Tensor.zero_,
        1: lambda image: image[3, 3].fill_(torch.nan),
        2: lambda image: image[0, 0].fill_(torch.inf),
    }
    for generator in (Scripted(spoil=spoil), Scripted(stop_after=0)):
        generated = generate(generator, STYLES, 4, 2, tmp_path, seed=0)
        assert (generated.labels.tolist(), generated.centroids.tolist()) == ([3] * 4, [0, 0, 1, 1])
        assert generated.rejected == 12
    assert caplog.text.count("12 of 16 generated images") == 2


def test_a_total_failure_is_not_cached(tmp_path):
    with pytest.raises(RunFailed, match="All 2 generated"):
        generate(Scripted(spoil={0: torch.Tensor.zero_}), STYLES, 1, 1, tmp_path, seed=0)
    assert generate(Scripted(), STYLES, 1, 1, tmp_path, seed=0).rejected == 0


def test_the_contact_sheet_has_a_row_a_centroid_and_a_column_a_label(tmp_path):
    generated = generate(Scripted(spoil={1: torch.Tensor.zero_}), STYLES, 3, 2, tmp_path, seed=0)

    contact_sheet(generated, tmp_path / "sheet.png")

    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.size == (200, 134)
        cells = [[sheet.getpixel((x, y))[:2] for x in (33, 99, 165)] for y in (33, 99)]
    assert cells == [[(51, 0), (128, 128), (51, 2)], [(153, 0), (128, 128), (153, 2)]]
