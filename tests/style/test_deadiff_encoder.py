import pytest
import torch
from torch.nn import functional as F

from fu_flower.engine.weights import strip_prefix
from fu_flower.fedsycle.backends import open_encoder
from fu_flower.fedsycle.deadiff import converted, encoder_weights
from fu_flower.fedsycle.spec import encoder_files, encoder_spec
from fu_flower.fedsycle.tensors import CLIP, standardise, to_rgb
from fu_flower.utils.errors import BadInput

WORDS = {"content": [101, 4180, 102], "style": [101, 2806, 102]}


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def norm(w, name, x, eps=1e-12):
    return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"], eps)


def quick_gelu(x):
    return x * torch.sigmoid(1.702 * x)


def attend(query, key, value):
    heads = zip(query.chunk(2, 1), key.chunk(2, 1), value.chunk(2, 1), strict=True)
    return torch.cat([(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in heads], 1)


def patches_by_hand(w, image):
    x = F.conv2d(image, w["conv1.weight"], stride=8).flatten(1).T
    x = torch.cat([w["class_embedding"][None], x]) + w["positional_embedding"]
    x = norm(w, "ln_pre", x, 1e-5)
    for b in (strip_prefix(w, f"transformer.resblocks.{index}.") for index in range(2)):
        packed = norm(b, "ln_1", x, 1e-5) @ b["attn.in_proj_weight"].T + b["attn.in_proj_bias"]
        x = x + linear(b, "attn.out_proj", attend(*packed.chunk(3, 1)))
        x = x + linear(b, "mlp.c_proj", quick_gelu(linear(b, "mlp.c_fc", norm(b, "ln_2", x, 1e-5))))
    return x


def bert_attention(w, x, context):
    parts = linear(w, "self.query", x), *(linear(w, f"self.{p}", context) for p in ("key", "value"))
    return norm(w, "output.LayerNorm", x + linear(w, "output.dense", attend(*parts)))


def bert_mlp(w, suffix, x):
    hidden = F.gelu(linear(w, f"intermediate{suffix}.dense", x))
    return norm(w, f"output{suffix}.LayerNorm", x + linear(w, f"output{suffix}.dense", hidden))


def tokens_by_hand(checkpoint, aspect, image):
    """DEADiff's encoder in plain arithmetic, straight from the original names."""
    w = {name: value.float() for name, value in strip_prefix(checkpoint, f"{aspect}_blip.").items()}
    patches = norm(w, "ln_vision", patches_by_hand(strip_prefix(w, "visual_encoder."), image), 1e-5)
    tables = strip_prefix(w, "Qformer.bert.embeddings.")
    word = (
        tables["word_embeddings.weight"][WORDS[aspect]] + tables["position_embeddings.weight"][:3]
    )
    x = norm(tables, "LayerNorm", torch.cat([w["query_tokens"][0], word]))
    for layer in (strip_prefix(w, f"Qformer.bert.encoder.layer.{index}.") for index in range(2)):
        x = bert_attention(strip_prefix(layer, "attention."), x, x)
        queries = bert_attention(strip_prefix(layer, "crossattention."), x[:4], patches)
        x = torch.cat([bert_mlp(layer, "_query", queries), bert_mlp(layer, "", x[4:])])
    mlp = strip_prefix(checkpoint, f"{aspect}_proj_layer.")
    hidden = quick_gelu(linear(mlp, "dense1", norm(mlp, "LayerNorm", x[:4])))
    return (x[:4] + linear(mlp, "dense2", hidden)).flatten()


@pytest.mark.parametrize("equal_towers", [True, False])
def test_features_equal_the_original_arithmetic(checkpoint, deadiff_of, digits, equal_towers):
    if not equal_towers:
        checkpoint = checkpoint | {"content_blip.visual_encoder.ln_pre.bias": torch.randn(16)}
    encoder = open_encoder(encoder_spec(deadiff_of(checkpoint), "pacs"), "cpu")
    images = to_rgb(digits[0][:3])

    with torch.no_grad():
        content, style = encoder.features(images)

    for aspect, rows in (("content", content), ("style", style)):
        expected = [tokens_by_hand(checkpoint, aspect, row) for row in standardise(images, CLIP)]
        torch.testing.assert_close(rows, torch.stack(expected), atol=1e-5, rtol=1e-5)
    assert encoder.encode(digits[0][:3])[1].equal(style)
    assert bool(strip_prefix(encoder_weights(checkpoint), "towers.content.")) != equal_towers


def test_the_checkpoint_is_unpickled_only_once(deadiff, monkeypatch):
    (source,) = encoder_files(encoder_spec(deadiff, "pacs"))
    first = converted(source, "encoder", encoder_weights)
    monkeypatch.delattr(torch, "load")
    torch.testing.assert_close(converted(source, "encoder", encoder_weights), first)


def test_a_missing_tensor_is_named(checkpoint, deadiff_of):
    partial = {k: v for k, v in checkpoint.items() if k != "style_proj_layer.dense1.bias"}
    with pytest.raises(BadInput, match=r"dense1\.bias.*fedsycle\.deadiff-weights"):
        open_encoder(encoder_spec(deadiff_of(partial), "pacs"), "cpu")


def test_a_truncated_checkpoint_gives_the_remedy(deadiff, tmp_path):
    path = tmp_path / "deadiff" / "deadiff_v1.ckpt"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(BadInput, match=r"Cannot load.*fedsycle\.deadiff-weights"):
        open_encoder(encoder_spec(deadiff, "pacs"), "cpu")
