"""Tiny weights under the names that ldm and LAVIS give them."""

import re

import torch

WIDTH = 16

UNET_NAMES = [
    (r"^time_embedding\.linear_(\d)", lambda n: f"time_embed.{2 * n - 2}"),
    (r"^conv_in", lambda: "input_blocks.0.0"),
    (r"^conv_norm_out", lambda: "out.0"),
    (r"^conv_out", lambda: "out.2"),
    (r"(?<=resnets\.\d\.)norm(\d)", lambda n: f"{'in' if n == 1 else 'out'}_layers.0"),
    (r"conv(\d)", lambda n: "in_layers.2" if n == 1 else "out_layers.3"),
    (r"time_emb_proj", lambda: "emb_layers.1"),
    (r"conv_shortcut", lambda: "skip_connection"),
    (r"down_blocks\.(\d)\.resnets\.(\d)", lambda b, n: f"input_blocks.{3 * b + n + 1}.0"),
    (r"down_blocks\.(\d)\.attentions\.(\d)", lambda b, n: f"input_blocks.{3 * b + n + 1}.1"),
    (r"down_blocks\.(\d)\.downsamplers\.0\.conv", lambda b: f"input_blocks.{3 * b + 3}.0.op"),
    (r"mid_block\.resnets\.(\d)", lambda n: f"middle_block.{2 * n}"),
    (r"mid_block\.attentions\.0", lambda: "middle_block.1"),
    (r"up_blocks\.(\d)\.resnets\.(\d)", lambda b, n: f"output_blocks.{3 * b + n}.0"),
    (r"up_blocks\.(\d)\.attentions\.(\d)", lambda b, n: f"output_blocks.{3 * b + n}.1"),
    (r"up_blocks\.(\d)\.upsamplers\.0", lambda b: f"output_blocks.{3 * b + 2}.{2 if b else 1}"),
]
VAE_NAMES = [
    (r"conv_norm_out", lambda: "norm_out"),
    (r"conv_shortcut", lambda: "nin_shortcut"),
    (r"down_blocks\.(\d)\.resnets", lambda b: f"down.{b}.block"),
    (r"down_blocks\.(\d)\.downsamplers\.0", lambda b: f"down.{b}.downsample"),
    (r"up_blocks\.(\d)\.resnets", lambda b: f"up.{1 - b}.block"),
    (r"up_blocks\.(\d)\.upsamplers\.0", lambda b: f"up.{1 - b}.upsample"),
    (r"mid_block\.resnets\.(\d)", lambda n: f"mid.block_{n + 1}"),
    (r"mid_block\.attentions\.0", lambda: "mid.attn_1"),
    (r"group_norm", lambda: "norm"),
    (r"to_out\.0", lambda: "proj_out"),
    (r"to_", lambda: ""),
]


def ldm_name(name, rules):
    for pattern, rule in rules:
        if match := re.search(pattern, name):
            name = name[: match.start()] + rule(*map(int, match.groups())) + name[match.end() :]
    return name


def ldm_weights(pipeline):
    unet = pipeline.unet.state_dict()
    for name, layer in cross_attentions(pipeline.unet).items():
        unet |= {f"{name}.i_to_{part}.weight": torch.randn_like(layer.to_k.weight) for part in "kv"}
    weights = {f"model.diffusion_model.{ldm_name(k, UNET_NAMES)}": v for k, v in unet.items()}
    for name, value in pipeline.vae.state_dict().items():
        as_convolution = value[..., None, None] if value.ndim == 2 else value
        weights[f"first_stage_model.{ldm_name(name, VAE_NAMES)}"] = as_convolution
    text = pipeline.text_encoder.state_dict() | {"embeddings.position_ids": torch.arange(77)[None]}
    return weights | {f"cond_stage_model.transformer.text_model.{k}": v for k, v in text.items()}


def layers(shapes):
    """Draw a weight and a bias for each named shape."""
    weights = {f"{name}.weight": torch.randn(shape) / 3 for name, shape in shapes.items()}
    return weights | {f"{name}.bias": torch.randn(shape[0]) / 3 for name, shape in shapes.items()}


def lavis_tower():
    norm, square = (WIDTH,), (WIDTH, WIDTH)
    tower = layers({"ln_pre": norm}) | {
        "conv1.weight": torch.randn(WIDTH, 3, 8, 8) / 8,
        "class_embedding": torch.randn(WIDTH),
        "positional_embedding": torch.randn(5, WIDTH),
    }
    for index in range(2):
        block = layers({"ln_1": norm, "ln_2": norm, "attn.out_proj": square})
        block |= layers({"mlp.c_fc": (32, WIDTH), "mlp.c_proj": (WIDTH, 32)})
        block["attn.in_proj_weight"] = torch.randn(3 * WIDTH, WIDTH) / 3
        block["attn.in_proj_bias"] = torch.randn(3 * WIDTH) / 3
        tower |= {f"transformer.resblocks.{index}.{k}": v for k, v in block.items()}
    return {f"visual_encoder.{name}": value.half() for name, value in tower.items()}


def lavis_reader():
    norm, square, bert = (WIDTH,), (WIDTH, WIDTH), "Qformer.bert"
    shapes = {"ln_vision": norm, f"{bert}.embeddings.LayerNorm": norm}
    shapes |= dict.fromkeys(["vision_proj", "text_proj", "itm_head", "Qformer.cls.dense"], square)
    for layer in (f"{bert}.encoder.layer.{index}" for index in range(2)):
        for kind in ("attention", "crossattention"):
            for part in ("self.query", "self.key", "self.value", "output.dense"):
                shapes[f"{layer}.{kind}.{part}"] = square
            shapes[f"{layer}.{kind}.output.LayerNorm"] = norm
        for suffix in ("", "_query"):
            shapes[f"{layer}.intermediate{suffix}.dense"] = (32, WIDTH)
            shapes[f"{layer}.output{suffix}.dense"] = (WIDTH, 32)
            shapes[f"{layer}.output{suffix}.LayerNorm"] = norm
    return layers(shapes) | {
        "query_tokens": torch.randn(1, 4, WIDTH),
        "temp": torch.tensor(0.07),
        f"{bert}.embeddings.word_embeddings.weight": torch.randn(4200, WIDTH),
        f"{bert}.embeddings.position_embeddings.weight": torch.randn(512, WIDTH),
        f"{bert}.embeddings.position_ids": torch.arange(512)[None],
    }


def cross_attentions(unet):
    return {name: layer for name, layer in unet.named_modules() if name.endswith("attn2")}
