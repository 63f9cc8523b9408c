"""DEADiff's encoder: CLIP's vision tower, read by one Q-Former for content and one for style."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import Blip2QFormerConfig, Blip2QFormerModel, CLIPVisionConfig, CLIPVisionModel
from transformers.models.blip_2.modeling_blip_2 import Blip2TextEmbeddings

from fu_flower.engine.weights import strip_prefix
from fu_flower.fedsycle.deadiff.checkpoint import converted, encoder_weights
from fu_flower.fedsycle.encoder import Encoder
from fu_flower.fedsycle.spec import deadiff_shapes, encoder_files
from fu_flower.fedsycle.tensors import CLIP, precision, resize, standardise
from fu_flower.models.architecture import EncoderSpec

_PROMPT_IDS = {"content": (101, 4180, 102), "style": (101, 2806, 102)}
"""The BERT token ids of each Q-Former's one-word prompt."""


class QFormerHead(nn.Module):
    """A Q-Former and the residual MLP after it. Their names follow the checkpoint's."""

    def __init__(self, shapes: dict[str, Any], prompt_ids: tuple[int, ...]) -> None:
        super().__init__()
        config = Blip2QFormerConfig(
            **shapes["qformer"],
            encoder_hidden_size=shapes["vision"]["hidden_size"],
            cross_attention_frequency=1,
            use_qformer_text_input=True,
        )
        width = config.hidden_size
        self._prompt_ids = prompt_ids
        self.ln_vision = nn.LayerNorm(config.encoder_hidden_size)
        self.query_tokens = nn.Parameter(torch.zeros(1, shapes["queries"], width))
        self.embeddings = Blip2TextEmbeddings(config)
        self.qformer = Blip2QFormerModel(config)
        self.LayerNorm = nn.LayerNorm(width, eps=1e-12)
        self.dense1 = nn.Linear(width, 4 * width)
        self.dense2 = nn.Linear(4 * width, width)

    def forward(self, patches: Tensor) -> Tensor:
        """Return the tokens that Stable Diffusion attends to, as one flat row for each image."""
        count = self.query_tokens.shape[1]
        prompt_ids = torch.tensor([self._prompt_ids], device=patches.device)
        queries = self.embeddings(input_ids=prompt_ids, query_embeds=self.query_tokens)
        tokens = self.qformer(
            query_embeds=queries.expand(patches.shape[0], -1, -1),
            query_length=count,  # Left out, the word would silently be treated as more queries.
            encoder_hidden_states=self.ln_vision(patches.float()),
        ).last_hidden_state[:, :count]
        hidden = self.dense1(self.LayerNorm(tokens))
        return (tokens + self.dense2(hidden * torch.sigmoid(1.702 * hidden))).flatten(1)


def vision_tower(shapes: dict[str, Any]) -> nn.Module:
    """Return CLIP's vision model without its last normalisation, as LAVIS uses it."""
    tower = CLIPVisionModel(CLIPVisionConfig(**shapes["vision"], hidden_act="quick_gelu"))
    tower.post_layernorm = nn.Identity()
    return tower


class DeadiffEncoder(Encoder):
    """Encodes images with CLIP's vision tower and DEADiff's two Q-Formers.

    On a GPU the towers run in half precision. The Q-Formers stay in float32, as in BLIP-2.
    """

    def __init__(self, spec: EncoderSpec, device: torch.device) -> None:
        super().__init__(spec, device)
        (source,) = encoder_files(spec)
        shapes, weights = deadiff_shapes(source), converted(source, encoder_weights)
        aspects = ["style", "content"] if strip_prefix(weights, "towers.content.") else ["style"]
        self._size = shapes["vision"]["image_size"]
        self._towers = nn.ModuleDict({aspect: vision_tower(shapes) for aspect in aspects})
        self._qformers = nn.ModuleDict(
            {aspect: QFormerHead(shapes, _PROMPT_IDS[aspect]) for aspect in _PROMPT_IDS}
        )
        with source.reading():
            self._towers.load_state_dict(strip_prefix(weights, "towers."))
            self._qformers.load_state_dict(strip_prefix(weights, "readers."))
        self._towers.to(device, precision(device)).eval()
        self._qformers.to(device).eval()

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        images = standardise(resize(images, self._size), CLIP).to(precision(self.device))
        patches = [tower(images).last_hidden_state for tower in self._towers.values()]
        return self._qformers["content"](patches[-1]), self._qformers["style"](patches[0])
