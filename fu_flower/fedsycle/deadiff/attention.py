"""The attention processors through which DEADiff's U-Net takes a style."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CONTENT_LAYERS = (
    "down_blocks.2.",
    "mid_block.",
    "up_blocks.1.attentions.0.",
    "up_blocks.1.attentions.1.",
)
"""The five coarsest cross-attention layers, which take content. The other eleven take style."""


class SelfAttention(nn.Module):
    """A diffusers processor for self-attention, which accepts `style_tokens` and ignores them."""

    def keys_and_values(self, attn: Any, context: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and values that the queries attend to."""
        return attn.to_k(context), attn.to_v(context)

    # diffusers passes on only the arguments that it finds in the signature of `__call__`.
    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: None = None,
        *,
        style_tokens: Tensor,
    ) -> Tensor:
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        parts = attn.to_q(hidden_states), *self.keys_and_values(attn, context, style_tokens)
        query, key, value = (part.unflatten(2, (attn.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value)
        return attn.to_out[0](mixed.transpose(1, 2).flatten(2))


class JointAttention(SelfAttention):
    """Attends to the text and the image tokens under one softmax, where IP-Adapter has two."""

    def __init__(self, token_width: int, width: int, takes_style: bool) -> None:
        super().__init__()
        self.takes_style = takes_style
        self.i_to_k = nn.Linear(token_width, width, bias=False)
        self.i_to_v = nn.Linear(token_width, width, bias=False)

    def keys_and_values(self, attn: Any, context: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        if not self.takes_style:
            # With no content to show, the tokens are zero but present: they absorb attention.
            tokens = torch.zeros_like(tokens)
        keys = torch.cat([attn.to_k(context), self.i_to_k(tokens)], dim=1)
        return keys, torch.cat([attn.to_v(context), self.i_to_v(tokens)], dim=1)


def install(unet: Any) -> None:
    """Give every attention layer of `unet` its processor, with weights yet to be loaded."""
    processors = {}
    for name in unet.attn_processors:
        to_k = unet.get_submodule(name.removesuffix(".processor")).to_k
        takes_style = not name.startswith(_CONTENT_LAYERS)
        processors[name] = (
            JointAttention(to_k.in_features, to_k.out_features, takes_style)
            if ".attn2." in name
            else SelfAttention()
        )
    unet.set_attn_processor(processors)
