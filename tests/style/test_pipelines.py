"""Both back ends on Stable Diffusion, from pixels to auxiliary images."""

import pytest
import torch

from fu_flower.fedsycle.auxiliary import generate
from fu_flower.fedsycle.backends import check_available, open_encoder
from fu_flower.fedsycle.centroids import centroids
from fu_flower.fedsycle.spec import encoder_spec
from fu_flower.utils.errors import RunFailed


@pytest.fixture(params=["deadiff", "ip_adapter"])
def options(request):
    return request.getfixturevalue(request.param)


def test_grey_pixels_become_auxiliary_images(options, generator_of, digits, tmp_path):
    spec = encoder_spec(options, "pacs")
    check_available(options, spec, has_public=False)
    content, style = open_encoder(spec, "cpu").encode(digits[0][:20, :12, :12, :1])
    generator = generator_of(options, classes=["dog", "house"], size=12, channels=1)

    generated = generate(generator, centroids(style, 2, 2, seed=0), 2, 1, tmp_path, seed=0)

    assert (content.shape, style.shape) == ((20, spec.content_width), (20, spec.style_width))
    assert (generated.pixels.shape, generated.rejected) == ((4, 12, 12, 1), 0)


@pytest.mark.parametrize("guidance", [1.0, 7.5])
def test_an_image_follows_its_style_label_and_seed_alone(options, generator_of, guidance):
    generator = generator_of(
        options.model_copy(update={"guidance": guidance}), classes=["dog", "cat"]
    )
    style, other = torch.randn(2, generator.context.spec.style_width)

    batch = generator.generate(style, [0, 1, 0], [5, 5, 6])

    torch.testing.assert_close(generator.generate(style, [1], [5])[0], batch[1], atol=1e-3, rtol=0)
    for changed in (batch[1], batch[2], generator.generate(other, [0], [5])[0]):
        assert (changed - batch[0]).abs().max() > 2e-3


def test_ip_adapter_acts_on_the_style_layers_with_zeros_first(ip_adapter, generator_of):
    generator, calls = generator_of(ip_adapter), []
    unet, centroid = generator.pipeline.unet, torch.randn(12)
    unet.register_forward_pre_hook(lambda *call: calls.append(call[2]), with_kwargs=True)

    generator.generate(centroid, [0, 1], [0, 1])

    active = [name for name, p in unet.attn_processors.items() if any(getattr(p, "scale", ()))]
    assert [name[:24] for name in active] == [f"up_blocks.1.attentions.{i}" for i in range(3)]
    (embeddings,) = calls[0]["added_cond_kwargs"]["image_embeds"]
    assert embeddings[:, 0].equal(torch.stack([0 * centroid, 0 * centroid, centroid, centroid]))


def test_images_that_the_safety_checker_blackens_are_dropped(
    ip_adapter, generator_of, tmp_path, caplog
):
    from transformers import CLIPImageProcessorPil

    def blacken_half(images, clip_input):
        images[::2] = 0
        return images, [row % 2 == 0 for row in range(len(images))]

    generator = generator_of(ip_adapter)
    generator.pipeline.safety_checker = blacken_half
    generator.pipeline.feature_extractor = CLIPImageProcessorPil()

    generated = generate(generator, torch.randn(1, 12), 4, 1, tmp_path, seed=0)

    assert (generated.labels.tolist(), generated.rejected) == ([1, 3], 2)
    assert "2 of 4 generated images are black or not finite" in caplog.text


def test_a_pipeline_that_gives_nan_fails_the_run(options, generator_of, tmp_path):
    generator = generator_of(options, size=12)
    generator.pipeline.unet.conv_out.bias.data = torch.full((4,), torch.nan)
    styles = torch.randn(1, generator.context.spec.style_width)

    with pytest.raises(RunFailed, match="All 2 generated images are black or not finite"):
        generate(generator, styles, 2, 1, tmp_path, seed=0)
