"""The data on which the stored samples were trained. It must never change."""

import csv
import math

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from support.sites import SiteGrid

HOSPITALS = ("east", "north", "west")


def _write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_scans(folder):
    """Write 120 digits as the scans of 30 patients, and return the folder."""
    digits, rows = load_digits(), [["path", "label", "hospital", "patient"]]
    (folder / "scans").mkdir(parents=True, exist_ok=True)
    for n in range(120):
        pixels = np.kron(digits.images[n] * 15, np.ones((2, 2))).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"scans/{n}.png")
        label = f"digit {digits.target[n] % 3}"
        rows.append([f"scans/{n}.png", label, HOSPITALS[n // 4 % 3], f"P{n // 4}"])
    _write_table(folder / "scans.csv", rows)
    return folder


def write_tables(folder):
    """Write a table of 20 patients for each hospital, and return the folder."""
    for place, hospital in enumerate(HOSPITALS):
        rows = [["patient", "age", "dose", "ward", "label"]]
        for n in range(40 * place, 40 * place + 40):
            dose = round(math.sin(n), 3)
            label = "ill" if dose > 0 else "well"
            rows.append([f"P{n // 2}", 20 + 7 * n % 60, dose, "ABC"[n % 3], label])
        _write_table(folder / f"{hospital}.csv", rows)
    return folder


def sites(tables, states):
    """Return a grid with a real site for each hospital."""
    configs = [
        {"client": name, "data": str(tables / f"{name}.csv"), "state": str(states / name)}
        for name in HOSPITALS
    ]
    return SiteGrid(configs)
