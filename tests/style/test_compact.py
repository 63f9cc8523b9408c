import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from fu_flower.data.styled_digits import public_digits, styled_digits
from fu_flower.engine import Optimiser
from fu_flower.fedsycle.auxiliary import generate
from fu_flower.fedsycle.backends import open_encoder
from fu_flower.fedsycle.centroids import centroids
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_spec
from fu_flower.utils.errors import BadInput

BRIEF = FedSycleOptions(compact_steps=3, sampling_steps=2)
STYLE = torch.tensor([0.9, 0.85, 0.75, 0.15, 0.2, 0.45])


def changed(**values):
    return BRIEF.model_copy(update=values)


@pytest.fixture
def encoder():
    return open_encoder(encoder_spec(BRIEF, "styled-digits"), "cpu")


def test_public_digits_are_other_digits(encoder, digits, public):
    assert (digits[0].shape, public[0].shape) == ((1297, 16, 16, 3), (500, 16, 16, 3))
    assert set(digits[2]) == {"brick", "chalk", "paper", "sky"}
    assert np.array_equal(styled_digits()[0], digits[0].numpy())
    assert np.array_equal(public_digits()[0], public[0].numpy())
    green = digits[0][..., 1:2]
    shapes, recoloured, others = (encoder.encode(x)[0] for x in (digits[0], green, public[0]))
    assert torch.cdist(shapes, others).min() > 1 > (shapes - recoloured).norm(dim=1).max()


def test_content_learnt_in_one_palette_serves_the_others(encoder, digits):
    pixels, labels, domains = digits
    content, seen = encoder.encode(pixels)[0], torch.tensor([name == "paper" for name in domains])
    model = torch.nn.Sequential(torch.nn.Linear(192, 128), torch.nn.Linear(128, 10))
    optimiser = Optimiser(model.parameters(), "sgd", 0.01)
    for rows in seen.nonzero()[torch.randint(int(seen.sum()), (200, 32)), 0]:
        optimiser.step(torch.nn.functional.cross_entropy(model(content[rows]), labels[rows]))
    assert (model(content).argmax(1) == labels)[~seen].float().mean() > 0.85


def test_the_fixed_style_is_the_palette(encoder):
    pixels = torch.tensor([255, 0, 0], dtype=torch.uint8).repeat(2, 16, 16, 1)
    pixels[0, 4:12, 7:9] = torch.tensor([0, 0, 255])
    expected = torch.tensor([[1.0, 0, 0, 0, 0, 1], [1, 0, 0, 1, 0, 0]])
    torch.testing.assert_close(encoder.encode(pixels)[1], expected)


def test_a_row_depends_on_its_own_image_alone(encoder, digits):
    content, style = encoder.encode(digits[0][:9])
    torch.testing.assert_close(encoder.encode(digits[0][4:5]), (content[4:5], style[4:5]))
    assert encoder.encode(digits[0][:0])[0].shape == (0, 192)


def test_training_is_lazy_cached_and_repeatable(generator_of, public, tmp_path, monkeypatch):
    generator, state = generator_of(BRIEF, public), torch.get_rng_state()
    assert not (tmp_path / "cache").exists()
    first = generator.generate(STYLE, [1, 2], [7, 8])
    assert torch.get_rng_state().equal(state)

    torch.rand(1)
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "empty"))
    assert generator_of(BRIEF, public).generate(STYLE, [1, 2], [7, 8]).equal(first)
    monkeypatch.delattr("fu_flower.fedsycle.denoiser.Denoiser.fit")
    assert generator_of(BRIEF, public).generate(STYLE, [1, 2], [7, 8]).equal(first)


def test_the_id_follows_all_that_determines_the_images(generator_of, public):
    pixels, labels = public
    variants = [
        changed(compact_steps=4),
        changed(sampling_steps=3),
        changed(guidance=5.0),
        changed(paint_from="edited-public"),
        changed(paint_from="edited-public", edit_strength=0.3),
        changed(paint_from="untouched-public"),
        changed(paint_from="untouched-public", images=2),
    ]
    generators = [generator_of(options, public) for options in (BRIEF, *variants)]
    generators += [
        generator_of(BRIEF, images) for images in ((pixels ^ 1, labels), (pixels, 9 - labels))
    ]
    generators.append(generator_of(BRIEF, public, seed=1))
    assert len({generator.id for generator in generators}) == len(generators)


def test_the_control_hands_out_the_nearest_public_images(generator_of, public, encoder, tmp_path):
    pixels, labels = public
    generator = generator_of(changed(paint_from="untouched-public"), public)

    generated = generate(generator, encoder.styles(pixels[17:18]), 10, 4, tmp_path, seed=0)

    rows = (generated.pixels[:, None] == pixels).flatten(2).all(2).nonzero()[:, 1]
    assert labels[rows].equal(generated.labels)
    assert len(rows.unique()) == 40
    assert 17 in rows


def test_an_edit_stays_near_its_public_image_at_any_size(generator_of):
    public = torch.randint(256, (2, 1, 1, 1), dtype=torch.uint8).expand(2, 30, 30, 1)
    generator = generator_of(
        changed(paint_from="edited-public"), (public, torch.arange(2)), "ab", size=30, channels=1
    )
    images = generator.generate(STYLE, [0, 1], [0, 0])
    assert images.shape == public.shape
    assert 0 < (images - public / 255).abs().mean() < 0.1


def test_unfit_public_images_and_centroids_are_named(generator_of, public, caplog):
    pixels, labels = public
    assert generator_of(BRIEF, (pixels[labels != 7], labels[labels != 7])).missing_labels == {7}
    assert "No image is generated of 7" in caplog.text
    with pytest.raises(BadInput, match="like the clients'"):
        generator_of(BRIEF, public, size=32)
    with pytest.raises(BadInput, match="have 6 numbers"):
        generator_of(BRIEF, public).generate(torch.zeros(128), [0], [0])


@pytest.mark.slow
def test_generated_digits_have_the_intended_class_and_style(
    generator_of, public, encoder, digits, tmp_path
):
    pixels, labels, domains = digits[0], digits[1], np.array(digits[2])
    styles = encoder.styles(pixels)
    sent = {name: centroids(styles[domains == name], 5, 10, 0) for name in np.unique(domains)}
    senders = np.array([name for name, rows in sent.items() for _ in rows])
    generator = generator_of(FedSycleOptions(), public)

    generated = generate(generator, torch.cat(list(sent.values())), 10, 2, tmp_path, seed=0)

    for truth, intended in ((labels, generated.labels), (domains, senders[generated.centroids])):
        judge = SVC(C=10).fit(pixels.flatten(1), truth)
        assert judge.score(generated.pixels.flatten(1), intended) >= 0.85
