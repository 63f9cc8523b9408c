"""A table of patients, the many ways in which it gets saved, and a tiny text encoder."""

import csv
import io

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import torch

HEADER = ["hospital", "patient", "Age", "income", "dose", "smoker", "ward", "label"]
HOSPITALS = ("Köln", "St Mary", "Zürich")
SETTINGS = {
    "runtime": "inline",
    "device": "cpu",
    "data.columns": "client:hospital,group:patient",
    "train.rounds": 4,
    "train.batch-size": 16,
    "audit.retrainings": 2,
    "audit.max-retrainings": 2,
    "audit.relearning-rounds": 0,
    "audit.features": 0,
    "engine.server-threads": 1,
}


def patients(count=240, gap=0):
    """Return rows whose label follows from a tiny number, a huge one and a category.

    No row lies within `gap` of the boundary between the labels.
    """
    rng, rows = np.random.default_rng(0), []
    while (n := len(rows)) < count:
        dose, income, ward = rng.normal(), rng.normal(), rng.integers(3)
        if abs(score := dose + income + 2 * (ward == 1) - 0.7) < gap:
            continue
        label = "ill" if score > 0 else "well"
        age = None if n % 7 == 0 else int(rng.integers(20, 90))
        numbers = age, round(1e6 + 900 * income, 2), round(0.005 + 0.001 * dose, 5)
        wards = ("A, east", "Café", 'the "new" one')
        rows.append(
            [HOSPITALS[n % 3], f"P{n // 6}-{n % 3}", *numbers, n % 2 == 0, wards[ward], label]
        )
    return rows


def save_csv(
    path, rows, header=HEADER, encoding="utf-8", above="", missing="", number=str, **dialect
):
    text = io.StringIO()
    cells = [
        [missing if c is None else number(c) if type(c) is float else c for c in row]
        for row in rows
    ]
    csv.writer(text, **dialect).writerows([header, *cells])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((above + text.getvalue()).encode(encoding))
    return path


def save_workbook(path, sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def save_parquet(path, rows, header=HEADER):
    pq.write_table(
        pa.table(dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))), path
    )
    return path


WORDS = {"good": ["fine", "great", "lovely"], "bad": ["awful", "poor", "dull"]}
FILLERS = ["the", "a", "film", "meal", "phone", "was", "is", "very", "so", "really"]


def reviews(count=180):
    rng = np.random.default_rng(0)
    labels = [("good", "bad")[n // 3 % 2] for n in range(count)]
    texts = [" ".join([*rng.choice(FILLERS, 3), *rng.choice(WORDS[label], 3)]) for label in labels]
    return [[f"site{n % 3}", texts[n], labels[n]] for n in range(count)]


def save_encoder(folder):
    """Save a BERT of one layer with random weights, and return its name."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *WORDS["good"], *WORDS["bad"]]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
        BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)).save_pretrained(
            folder
        )
    return f"hf://{folder}"
