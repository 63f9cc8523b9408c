"""FedSycle on PACS, against retrainings that have learnt, with `cartoon` leaving.

python experiments/fedsycle_pacs.py OUT FOLDER    run or resume, and print the table
python experiments/fedsycle_pacs.py               print it from results/

FOLDER holds PACS as DOMAIN/CLASS/image. Each seed draws its own images from it.
"""

import copy
import random
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch
from study import HERE, ONE_CORE, Row, kept, load, mean_and_range, print_table, save
from torch import Tensor, nn

import fu_flower
from fu_flower.fedsycle.tensors import IMAGENET, digest, resize, standardise
from fu_flower.settings import Flat, gather

NAME = "fedsycle-pacs"
SEEDS = (0, 1, 2)
LEAVER, RETAINED = "cartoon", ("art_painting", "photo", "sketch")
HELD, PUBLIC = 250, 70
"""The images of each domain at its client, and at the server."""
_PRESET = gather(HERE / f"{NAME}.toml", None)
_FINE_TUNING = gather(HERE / "finetune-pacs.toml", None) | {"train.rounds": 8}
RETRAININGS: dict[str, Flat] = {
    "The small CNN from scratch": _PRESET | {"model.conditioned": False},
    "ImageNet's ResNet-18, fine-tuned": _FINE_TUNING,
    "DINOv2, its last block fine-tuned": {
        "data.partition": "domain",
        "data.image-size": 128,
        "model.name": "fedsycle_pacs:LastBlock",
        "model.init": "pytorch",
        "train.algorithm": "fedavg",
        "train.rounds": 5,
        "train.epochs": 1,
        "train.batch-size": 16,
        "train.optimiser": "adam",
        "train.lr": 3e-4,
    },
}
VARIANTS: dict[str, Flat] = {
    "FedSycle": {},
    "FedSycle, client side only": {"fedsycle.alpha": 1},
    "FedSycle, server side only": {"fedsycle.content": False},
    "DINOv2, frozen, and a classifier": {"fedsycle.alpha": 1, "fedsycle.backbone": False},
}
_tokens: dict[str, Tensor] = {}


@cache
def _dinov2() -> nn.Module:
    from transformers import Dinov2Model

    return Dinov2Model.from_pretrained("facebook/dinov2-small").eval()


class LastBlock(nn.Module):
    """FedSycle's content encoder as a backbone, of which the last block trains."""

    def __init__(self) -> None:
        super().__init__()
        self.block = copy.deepcopy(_dinov2().encoder.layer[-1])
        self.norm = copy.deepcopy(_dinov2().layernorm)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.block(torch.stack([_frozen_part(x) for x in images]))[:, 0])


@torch.no_grad()
def _frozen_part(image: Tensor) -> Tensor:
    """Return an image's tokens before the last block, which are computed once."""
    if (key := digest(image.contiguous())) not in _tokens:
        tokens = _dinov2().embeddings(standardise(resize((image[None] + 1) / 2, 224), IMAGENET))
        for block in _dinov2().encoder.layer[:-1]:
            tokens = block(tokens)
        _tokens[key] = tokens[0]
    return _tokens[key]


def link_images(pacs: Path, folder: Path, seed: int) -> None:
    """Fill the folders `all`, `retained` and `public` with links to a seed's images."""
    for domain in (LEAVER, *RETAINED):
        drawn = random.Random(seed).sample(sorted((pacs / domain).glob("*/*")), HELD + PUBLIC)
        parts = {"all": drawn[:HELD]}
        if domain != LEAVER:
            parts |= {"retained": drawn[:HELD], "public": drawn[HELD:]}
        for part, files in parts.items():
            for file in files:
                link = folder / part / file.relative_to(pacs)
                link.parent.mkdir(parents=True, exist_ok=True)
                if not link.exists():
                    link.symlink_to(file)


def measure(pacs: Path, folder: Path, seed: int) -> Iterator[Row]:
    """Yield the accuracy of each model on each retained domain."""
    link_images(pacs, folder, seed)
    _tokens.clear()
    common = ONE_CORE | {"seed": seed, "data.limit": "", "data.public": 0}

    def row(name: str, run: fu_flower.Run, began: float) -> Row:
        seconds, found = time.perf_counter() - began, fu_flower.evaluate(run, progress=False)
        by_domain = {client: own["accuracy"] for client, own in found["per_client"].items()}
        figures = {name: found[name] for name in ("accuracy", "examples")}
        return {"seed": seed, "model": name, "seconds": seconds} | figures | by_domain

    for n, (name, values) in enumerate(RETRAININGS.items()):
        own = {"data.source": str(folder / "retained"), "forget.method": "retrain"}
        began, values = time.perf_counter(), values | common | own | {"forget.client": ""}
        yield row(name, fu_flower.train(folder / f"retraining-{n}", values, progress=False), began)
    own = {"data.source": str(folder / "all"), "server.data": str(folder / "public")}
    out = folder / "run"
    run = fu_flower.Run.find(out) or fu_flower.train(out, _PRESET | common | own, progress=False)
    for name, variant in VARIANTS.items():
        began = time.perf_counter()
        yield row(
            name, fu_flower.forget(run, LEAVER, settings=variant, force=True, progress=False), began
        )


def print_tables(results: list[Row]) -> None:
    """Print each model's accuracy on all retained domains, and on its worst."""
    rows = {name: [r for r in results if r["model"] == name] for name in RETRAININGS | VARIANTS}
    print_table(
        ["Model", "Retained", "Worst domain"],
        (
            [
                name,
                mean_and_range([100 * row["accuracy"] for row in own]),
                mean_and_range([100 * min(row[domain] for domain in RETAINED) for row in own]),
            ]
            for name, own in rows.items()
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        out, pacs = (Path(word).absolute() for word in sys.argv[1:])
        folders = {seed: out / str(seed) for seed in SEEDS}
        save(NAME, [row for n, f in folders.items() for row in kept(f, measure(pacs, f, n))])
    print_tables(load(NAME))
