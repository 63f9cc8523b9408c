import math

import pytest
import torch

from fu_flower.fedsycle.deadiff import JointAttention, SelfAttention
from fu_flower.fedsycle.stable_diffusion import NEGATIVE_PROMPT


@pytest.mark.parametrize(
    ("takes_style", "expected"),
    [(True, (1 * 0 + 2 * math.log(2) + 5 * 10) / 8), (False, 2 * math.log(2) / 4)],
)
def test_text_and_tokens_share_one_softmax(takes_style, expected):
    """The query is 1 and the keys are 0, ln 2 and ln 5, so the weights are as 1 : 2 : 5.

    In a content layer the token is zero, and still takes its share of 1 : 2 : 1.
    """
    from diffusers.models.attention_processor import Attention

    processor = JointAttention(1, 1, takes_style)
    layer = Attention(1, 1, heads=1, dim_head=1, out_bias=False, processor=processor)
    for parameter in layer.parameters():
        parameter.data.fill_(1)
    processor.i_to_k.weight.data.fill_(math.log(5))
    processor.i_to_v.weight.data.fill_(10)
    one, text = torch.ones(1, 1, 1), torch.tensor([[[0.0], [math.log(2)]]])

    assert layer(one, text, style_tokens=one).item() == pytest.approx(expected)


def test_self_attention_is_that_of_diffusers():
    from diffusers.models.attention_processor import Attention

    layer, states = Attention(8, heads=2, dim_head=4), torch.randn(2, 5, 8)
    expected = layer(states)
    layer.set_processor(SelfAttention())
    torch.testing.assert_close(layer(states, style_tokens=torch.randn(2, 4, 8)), expected)


def test_conversion_puts_every_weight_in_its_place(deadiff, generator_of, pipeline, checkpoint):
    loaded = generator_of(deadiff).pipeline

    for part in ("unet", "vae", "text_encoder"):
        weights = getattr(loaded, part).state_dict()
        assert all(weights[k].equal(v) for k, v in getattr(pipeline, part).state_dict().items())
    middle = loaded.unet.mid_block.attentions[0].transformer_blocks[0].attn2.processor
    original = "model.diffusion_model.middle_block.1.transformer_blocks.0.attn2"
    assert middle.i_to_k.weight.equal(checkpoint[f"{original}.i_to_k.weight"])
    assert middle.i_to_v.weight.equal(checkpoint[f"{original}.i_to_v.weight"])


def test_sampling_follows_the_paper(deadiff, generator_of):
    generator = generator_of(deadiff, classes=["dog", "hot_dog"])
    pipeline, layers, calls, prompts = generator.pipeline, [], [], []
    for name, layer in pipeline.unet.named_modules():
        if name.endswith("attn2"):
            layer.register_forward_hook(lambda at, *_: layers.append(at.processor.takes_style))
    pipeline.unet.register_forward_pre_hook(lambda *call: calls.append(call[2]), with_kwargs=True)
    pipeline.text_encoder.register_forward_pre_hook(lambda _, ids: prompts.append(ids[0][0]))
    centroid = torch.randn(64)

    generator.generate(centroid, [1], [0])

    assert layers[:16] == [True] * 4 + [False] * 5 + [True] * 7
    unconditional, conditional = calls[0]["cross_attention_kwargs"]["style_tokens"]
    assert unconditional.equal(torch.zeros(4, 16))
    assert conditional.flatten().equal(centroid)
    texts = ["A clear and easily identifiable hot dog.", NEGATIVE_PROMPT]
    assert [ids.tolist() for ids in prompts] == pipeline.tokenizer(
        texts, padding="max_length"
    ).input_ids
    assert pipeline.guidance_scale == 7.5
    pipeline.scheduler.set_timesteps(50)
    assert pipeline.scheduler.timesteps.tolist() == list(range(981, 0, -20))
