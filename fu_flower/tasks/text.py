"""The tasks of text: a frozen encoder's embeddings, and tokens for one that is fine-tuned."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fu_flower.tasks.base import GENERATED_SPREAD, Task, VectorTask
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import track

if TYPE_CHECKING:
    from torch import Tensor, nn

DEFAULT_ENCODER = "hf://intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_PREFIXES = {
    r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?": "query: ",
    r"nomic-embed-text-.*|modernbert-embed-.*": "classification: ",
    r"embeddinggemma-.*": "task: classification | query: ",
}
"""What the makers of some encoders want before a text that is to be classified."""
_LAST_LATIN = "\u024f"
_BATCH, _STEP = {"cpu": 8, "cuda": 64}, 4
"""Texts are embedded in full batches, padded to a multiple of `_STEP` tokens. So no embedding's
rounding depends on the other texts."""
_DIGEST = 8
_CANARY_TOKENS = 16

Tokens = Sequence[Sequence[int]]


Prefix = Annotated[str, Field(exclude_if=lambda prefix: not prefix)]


def prefix_of(encoder: str) -> str:
    """Return what an encoder's makers want before each text."""
    name = encoder.rstrip("/").rpartition("/")[2].lower()
    return next((text for known, text in _PREFIXES.items() if re.fullmatch(known, name)), "")


def unreadable_share(texts: Sequence[str], tokens: Tokens, encoder: str, prefix: str) -> float:
    """Return the share of texts of which an encoder knows few words.

    It gives those its unknown token, or spells them out, as it has no words in their script.
    """
    from fu_flower.tasks.transformer import tokeniser_of

    tokeniser = tokeniser_of(encoder)
    unknown, frame = tokeniser.unk_token_id, tokeniser(prefix)["input_ids"]
    words = [word for word in tokeniser.get_vocab() if len(word) > 3 and word.isalpha()]
    is_latin = 100 * sum(max(word) > _LAST_LATIN for word in words) < len(words)

    def is_unreadable(text: str, own: Sequence[int]) -> bool:
        letters = [letter for letter in text if letter.isalpha()]
        foreign = sum(letter > _LAST_LATIN and not "Ḁ" <= letter <= "ỿ" for letter in letters)
        is_unknown = 2 * (own.count(unknown) - frame.count(unknown)) > len(own) - len(frame)
        return bool(letters) and (is_unknown or (is_latin and 2 * foreign > len(letters)))

    return sum(map(is_unreadable, texts, tokens)) / len(texts)


def tokenise(texts: Sequence[str], encoder: str, most: int, prefix: str) -> Tokens:
    """Return the first `most` tokens of each text, with `prefix` before it."""
    from fu_flower.tasks.transformer import config_of, tokeniser_of

    tokeniser = tokeniser_of(encoder)
    positions = getattr(config_of(encoder), "max_position_embeddings", most)
    limit = min(tokeniser.model_max_length, positions)
    if most > limit:
        raise BadInput(f"{encoder} takes {limit} tokens at most. Lower data.tokens.")
    cut = [prefix + " ".join(text[: 100 * most].split()) for text in texts]
    tokens: Tokens = tokeniser(cut, truncation=True, max_length=most)["input_ids"]
    return tokens


def _padded(tokens: Tokens, length: int) -> NDArray[np.int32]:
    stored = np.full((len(tokens), length), -1, dtype=np.int32)
    for row, text in zip(stored, tokens, strict=True):
        row[: len(text)] = text
    return stored


@dataclass(frozen=True)
class TextTask(VectorTask):
    """Stores a text as float32: its embedding at unit length, and then a hash of its tokens."""

    name: ClassVar[str] = "text"

    encoder: str
    tokens: int
    width: int
    prefix: Prefix = ""

    @classmethod
    def of(cls, encoder: str, tokens: int, prefix: str) -> TextTask:
        """Return the task for an encoder."""
        from fu_flower.tasks.transformer import config_of

        return cls(encoder, tokens, config_of(encoder).hidden_size, prefix)

    @property
    def features(self) -> int:
        return self.width

    @property
    def scaled_width(self) -> int:
        return self.width

    def store(self, tokens: Tokens, earlier: NDArray[Any] | None = None) -> NDArray[np.float32]:
        """Return the stored form of tokenised texts. Any in `earlier` are not encoded again."""
        import torch

        from fu_flower.engine import current_device, threads
        from fu_flower.tasks.transformer import MeanOfTokens

        stored, by_length = self.blank_samples(len(tokens)), defaultdict(list)
        known = {row[self.width :].tobytes(): row for row in (() if earlier is None else earlier)}
        for row, text in enumerate(tokens):
            digest = hashlib.sha256(repr(list(text)).encode()).digest()
            stored[row, self.width :] = np.frombuffer(digest, "<u2", _DIGEST)
            if (same := known.get(stored[row, self.width :].tobytes())) is not None:
                stored[row] = same
            else:
                by_length[min(self.tokens, len(text) + -len(text) % _STEP)].append(row)
        if not by_length:
            return stored
        size = _BATCH[(device := current_device()).type]
        batches = [
            (n, rows[at : at + size])
            for n, rows in by_length.items()
            for at in range(0, len(rows), size)
        ]
        network = MeanOfTokens(self.encoder, is_pretrained=True).to(device).eval()
        with torch.no_grad(), threads(1):
            for length, rows in track("Encoding texts", batches):
                full = _padded([tokens[row] for row in (rows * size)[:size]], length)
                means = network(torch.from_numpy(full).to(device, torch.int64))[: len(rows)]
                stored[rows, : self.width] = torch.nn.functional.normalize(means).cpu().numpy()
        return stored

    def content(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Return the hashes, since an embedding's last bits differ from machine to machine."""
        return inputs[:, self.width :]

    def blank_samples(self, count: int) -> NDArray[np.float32]:
        return np.zeros((count, self.width + _DIGEST), dtype=np.float32)

    def preprocess(self, batch: Mapping[str, Tensor]) -> Tensor:
        return batch[self.key][:, : self.width]

    def normalise(self, inputs: Tensor) -> Tensor:
        return GENERATED_SPREAD * inputs

    def network_for(self, name: str, weights: str | None) -> tuple[str, str | None]:
        return super().network_for(name, None)

    def backbone_advice(self) -> str:
        return f"{super().backbone_advice()} For a classifier of tokens, give model.tokeniser."

    def canary(self, seed: bytes) -> NDArray[np.float32]:
        """Return an embedding of random signs."""
        random = np.frombuffer(hashlib.shake_256(seed).digest(self.width + _DIGEST), np.uint8)
        return (np.where(random % 2, 1, -1) / self.width**0.5).astype(np.float32)


@dataclass(frozen=True)
class TokenTask(Task):
    """Stores a text as its int32 tokens, padded with -1."""

    name: ClassVar[str] = "token"

    encoder: str
    tokens: int
    prefix: Prefix = ""

    def store(self, tokens: Tokens) -> NDArray[np.int32]:
        """Return the stored form of tokenised texts."""
        return _padded(tokens, self.tokens)

    def read_file(self, file: Path) -> NDArray[Any]:
        raise ValueError("the model takes the rows of a table, or lines of text")

    def blank_samples(self, count: int) -> NDArray[np.int32]:
        return _padded([[0, 1]] * count, self.tokens)

    def preprocess(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the tokens. The CPU drops the padding that all have, as a GPU's graph cannot."""
        import torch

        tokens = batch[self.key].long()
        if tokens.is_cuda or torch.compiler.is_exporting():
            return tokens
        return tokens[:, : int((tokens >= 0).any(dim=0).sum())]

    def feed(self, network: nn.Module) -> None:
        """Give a classifier `input_ids` and an `attention_mask`, as transformers' take them."""
        from fu_flower.tasks.transformer import MeanOfTokens, as_encoded, config_of

        if not isinstance(network, MeanOfTokens):
            padding = config_of(self.encoder).pad_token_id or 0
            network.register_forward_pre_hook(partial(as_encoded, padding), with_kwargs=True)

    def backbone_advice(self) -> str:
        return "Its `forward` gets `input_ids` and `attention_mask`. A factory may take `classes`."

    def example_input(self, arguments: Mapping[str, int]) -> Tensor:
        import torch

        return torch.arange(8).view(2, 4)

    def factory_arguments(self) -> dict[str, int]:
        return {"tokens": self.tokens}

    def canary(self, seed: bytes) -> NDArray[np.int32]:
        """Return a short run of random tokens."""
        from fu_flower.tasks.transformer import config_of

        random = np.frombuffer(hashlib.shake_256(seed).digest(4 * _CANARY_TOKENS), "<u4")
        tokens = random % config_of(self.encoder).vocab_size
        return self.store([tokens.tolist()[: self.tokens]])[0]
