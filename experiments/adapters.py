"""LoRA against full fine-tuning on sentences, and against frozen features on a part of PACS.

python experiments/adapters.py OUT SENTENCES PACS    run or resume, and print the table

SENTENCES is the folder of UCI's Sentiment Labelled Sentences, and PACS has <domain>/<class>/.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from own_data import ONE_CORE, as_tables

import fu_flower
from fu_flower.settings import Flat

SEEDS = (1, 2, 3)
TEXT: Flat = {"model.name": "hf://sentence-transformers/all-MiniLM-L6-v2", "data.tokens": 32}
IMAGES: Flat = {"model.name": "hf://facebook/dinov2-small", "data.image-size": 112}
IMAGES |= {"data.limit": 800, "model.conditioned": False}
LORA: Flat = {"model.lora": 8}
FROZEN: Flat = {"train.algorithm": "ridge", "ridge.features": "last"}


def rows(out: Path, pacs: Path) -> Iterator[dict[str, Any]]:
    """Yield each run's test accuracy, and its sizes over that of the tensors that train."""
    text, images = TEXT | {"data.source": out / "sentences"}, IMAGES | {"data.source": pacs}
    cases = [("PACS", "LoRA", images | LORA, SEEDS[0]), ("PACS", "frozen", images | FROZEN, 1)]
    for seed in SEEDS:
        cases += [("Sentences", "LoRA", text | LORA, seed), ("Sentences", "full", text, seed)]
    for data, way, values, seed in cases:
        given = ONE_CORE | values | {"seed": seed, "forget.method": "retrain"}
        run = fu_flower.train(out / f"{data}-{way}-{seed}", given)
        model, found = run.model(), fu_flower.evaluate(run)
        trained = sum(v.nbytes for v in model.weights.values())
        trained -= sum(v.nbytes for v in model.base.values())
        yield {"data": data, "way": way, "seed": seed, "trained_bytes": trained} | {
            "accuracy": found.get("general_accuracy") or found["accuracy"],
            "checkpoint": run.model_path().stat().st_size / trained,
        }


if __name__ == "__main__":
    out, sentences, pacs = (Path(word).absolute() for word in sys.argv[1:])
    as_tables(out, out, sentences)
    for row in rows(out, pacs):
        print(json.dumps(row), flush=True)
