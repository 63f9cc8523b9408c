"""Loading transformers models and tokenisers by name. None of their own code is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from fu_flower.engine import seeded
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import HUB


@contextmanager
def loading(name: str) -> Iterator[Any]:
    """Yield the quiet `transformers` module, and turn its errors into one that names the model."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:
        raise BadInput(
            f"Cannot load {name} ({describe(error).splitlines()[0]}). Check the name and the "
            f"network, or give a local copy as {HUB}/PATH."
        ) from error


@lru_cache(maxsize=4)
def config_of(name: str) -> Any:
    """Return a model's configuration. Copy it before you change it."""
    with loading(name) as library:
        return library.AutoConfig.from_pretrained(name.removeprefix(HUB), trust_remote_code=False)


@lru_cache(maxsize=2)
def tokeniser_of(name: str) -> Any:
    """Return a model's tokeniser."""
    with loading(name) as library:
        return library.AutoTokenizer.from_pretrained(
            name.removeprefix(HUB), trust_remote_code=False
        )


def as_encoded(
    padding: int, network: nn.Module, inputs: tuple[Tensor], options: dict[str, Any]
) -> tuple[tuple[()], dict[str, Any]]:
    """Return a network's arguments for tokens that are padded with -1. This is a forward hook."""
    mask = inputs[0] >= 0
    return (), {"input_ids": inputs[0].where(mask, padding), "attention_mask": mask.long()}


class MeanOfTokens(nn.Module):
    """Turns tokens (N, length), padded with -1, into the mean of an encoder's last states."""

    gives_features = True

    def __init__(self, name: str, is_pretrained: bool = False) -> None:
        super().__init__()
        config = config_of(name)
        with loading(name) as library:
            if is_pretrained:
                with seeded(0):  # A checkpoint may lack layers that are not used, such as a pooler.
                    self.model = library.AutoModel.from_pretrained(
                        name.removeprefix(HUB), dtype=torch.float32
                    )
            else:
                self.model = library.AutoModel.from_config(config, dtype=torch.float32)
        self._padding = config.pad_token_id or 0

    def forward(self, tokens: Tensor) -> Tensor:
        mask = tokens >= 0
        encoder = self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
        states = encoder(input_ids=tokens.where(mask, self._padding), attention_mask=mask.long())[0]
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)
