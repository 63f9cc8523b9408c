"""Where FedSycle's generated images help: by domain, rounds, encoder and the server's weight.

python experiments/fedsycle_images.py OUT    run or resume, and print the table
python experiments/fedsycle_images.py        print it from results/

Half of each domain of the styled digits is held out, so a scarce domain has enough test images.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image
from study import ONE_CORE, Row, kept, load, mean_and_range, print_table, save

import fu_flower
from fu_flower.data.styled_digits import public_digits, styled_digits
from fu_flower.settings import Flat

NAME = "fedsycle-images"
SEEDS = (0, 1, 2)
LEAVER, SCARCE, SCARCE_IMAGES = "chalk", "sky", 24
CASES = (("even", 20), ("scarce", 20), ("scarce", 3))
"""How the domains are filled, and the rounds of retraining."""
VARIANTS: dict[str, Flat] = {
    "No images": {"fedsycle.alpha": 1},
    "Generated, α 0.9": {"fedsycle.alpha": 0.9},
    "Generated, α 0.5": {"fedsycle.alpha": 0.5},
    "Public, α 0.5": {"fedsycle.alpha": 0.5, "fedsycle.paint-from": "untouched-public"},
}


def write_images(folder: Path, seed: int) -> None:
    """Write the folders `even`, `scarce`, `test` and `public`."""
    pixels, labels, domains = styled_digits()
    paths: dict[Path, np.ndarray] = {}
    for domain in set(domains):
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(np.array(domains) == domain))
        held, test = np.array_split(rows, 2)
        few = held[: SCARCE_IMAGES if domain == SCARCE else None]
        for part, own in (("even", held), ("scarce", few), ("test", test)):
            paths |= {Path(part, domain, str(labels[n]), f"{n}.png"): pixels[n] for n in own}
    for n, (image, label) in enumerate(zip(*public_digits(), strict=True)):
        paths[Path("public", str(label), f"{n}.png")] = image
    for path, image in paths.items():
        if not (folder / path).exists():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / path)


def accuracies(run: fu_flower.Run, test: Path) -> dict[str, float]:
    """Return the accuracy of the run's model on each domain of the held-out images."""
    right: dict[str, list[bool]] = {}
    for row in fu_flower.predict(run, test):
        path = Path(row["image"])
        right.setdefault(path.parents[1].name, []).append(row["label"] == path.parent.name)
    return {domain: fmean(own) for domain, own in right.items()}


def measure(folder: Path, seed: int) -> Iterator[Row]:
    """Yield the accuracies of every case and variant for one seed."""
    write_images(folder, seed)
    for (filling, rounds), encoder, variant in product(CASES, (True, False), VARIANTS):
        values = ONE_CORE | {"seed": seed, "data.source": str(folder / filling)}
        values |= {"data.partition": "domain", "server.data": str(folder / "public")}
        values |= {"forget.method": "fedsycle", "fedsycle.compact-encoder": "fixed"}
        out = folder / f"run-{filling}"
        run = fu_flower.Run.find(out) or fu_flower.train(out, values, progress=False)
        own = VARIANTS[variant] | {"fedsycle.rounds": rounds, "fedsycle.content": encoder}
        run = fu_flower.forget(run, LEAVER, "fedsycle", own, force=True, progress=False)
        case = {"filling": filling, "rounds": rounds, "encoder": encoder, "variant": variant}
        yield case | {"seed": seed} | accuracies(run, folder / "test")


def print_tables(results: list[Row]) -> None:
    """Print the accuracy on the scarce domain, on the plentiful ones and on the leaver's."""
    for domains in ([SCARCE], ["brick", "paper"], [LEAVER]):
        print(f"Accuracy on {' and '.join(domains)}\n")
        cells: dict[tuple[str, int, str], dict[str, list[float]]] = {}
        for row in results:
            case = row["filling"], row["rounds"], "yes" if row["encoder"] else "no"
            accuracy = 100 * fmean(row[domain] for domain in domains)
            cells.setdefault(case, {}).setdefault(row["variant"], []).append(accuracy)
        print_table(
            ["Domains", "Rounds", "Encoder", *VARIANTS],
            ([*case, *map(mean_and_range, own.values())] for case, own in cells.items()),
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        folders = {seed: Path(sys.argv[1]).absolute() / str(seed) for seed in SEEDS}
        save(NAME, [row for n, f in folders.items() for row in kept(f, measure(f, n))])
    print_tables(load(NAME))
