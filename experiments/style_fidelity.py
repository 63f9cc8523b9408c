"""Do the generated images show the class and the style that were asked for?

Each domain is a client, and one leaves. The others send centroids, the server generates, and two
support-vector classifiers fitted to the real images of all domains judge the result. On
`styled-digits` they see pixels. With `--folder` they see the encoder's content and style.

    python experiments/style_fidelity.py [--seed 0] [--sheet sheet.png] [KEY=VALUE ...]
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor

from fu_flower.data.styled_digits import public_digits, styled_digits
from fu_flower.engine import Hardware, choose_device, threads
from fu_flower.fedsycle.auxiliary import contact_sheet, generate
from fu_flower.fedsycle.backends import (
    check_available,
    open_encoder,
    open_generator,
    starting_point,
)
from fu_flower.fedsycle.centroids import centroids
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_spec

Split = tuple[Tensor, Tensor, np.ndarray, tuple[Tensor, Tensor], list[str]]
"""The clients' pixels, labels and domains; the public pixels and labels; the class names."""


def digits() -> Split:
    """Return the embedded data set."""
    pixels, labels, domains = styled_digits()
    public_pixels, public_labels = public_digits()
    public = torch.from_numpy(public_pixels), torch.from_numpy(public_labels)
    names = [str(digit) for digit in range(10)]
    return torch.from_numpy(pixels), torch.from_numpy(labels), np.array(domains), public, names


def folder(root: Path, count: int, size: int, leaver: str, seed: int) -> Split:
    """Draw `count` images for the clients, and as many of the retained domains for the server."""
    paths = np.array(sorted(root.glob("*/*/*.*")))
    np.random.default_rng(seed).shuffle(paths)
    names = sorted({path.parent.name for path in paths})

    def read(chosen: list[Path]) -> tuple[Tensor, Tensor]:
        images = [Image.open(path).convert("RGB").resize((size, size)) for path in chosen]
        labels = [names.index(path.parent.name) for path in chosen]
        return torch.from_numpy(np.stack(images)), torch.tensor(labels)

    private = list(paths[:count])
    public = [path for path in paths[count:] if path.parts[-3] != leaver][:count]
    return *read(private), np.array([path.parts[-3] for path in private]), read(public), names


def measure(options: argparse.Namespace, scratch: Path) -> dict[str, object]:
    """Generate with an empty cache, and score the images."""
    settings = FedSycleOptions.model_validate(dict(pair.split("=", 1) for pair in options.settings))
    leaver, seed = options.leaver or ("cartoon" if options.folder else "sky"), options.seed
    spec = encoder_spec(settings, str(options.folder or "styled-digits"))
    check_available(settings, spec, has_public=True)
    pixels, labels, domains, public, names = (
        folder(options.folder, options.count, options.size, leaver, seed)
        if options.folder
        else digits()
    )
    device = choose_device(options.device)
    encoder = open_encoder(spec, device)
    began = time.perf_counter()
    content, style = encoder.encode(pixels)
    encoding = time.perf_counter() - began
    sent = {
        name: centroids(style[domains == name], 5, 10, seed)
        for name in sorted(set(domains) - {leaver})
    }
    senders = np.array([name for name, rows in sent.items() for _ in rows])

    began, began_cpu = time.perf_counter(), time.process_time()
    size = pixels.shape[1]
    generator = open_generator(settings, spec, names, size, 3, public, Hardware(device), seed)
    styles = torch.cat(list(sent.values()))
    made = generate(generator, styles, len(names), settings.images, scratch / "images", seed)
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - began_cpu
    if options.sheet:
        contact_sheet(made, options.sheet)

    if options.folder:
        real, generated = (content, style), encoder.encode(made.pixels)
    else:
        real, generated = (pixels.flatten(1).float(),) * 2, (made.pixels.flatten(1).float(),) * 2
    report: dict[str, object] = {"from": starting_point(settings, spec), "seed": seed}
    truths = {"class": labels.numpy(), "style": domains}
    intended = {"class": made.labels.numpy(), "style": senders[made.centroids.numpy()]}
    for aspect, seen, shown in zip(truths, real, generated, strict=True):
        judge = make_pipeline(StandardScaler(), SVC(C=10))
        on_real = cross_val_score(judge, seen.numpy(), truths[aspect]).mean()
        score = judge.fit(seen.numpy(), truths[aspect]).score(shown.numpy(), intended[aspect])
        report |= {aspect: round(score, 3), f"{aspect}_of_real_images": round(on_real, 3)}
    return report | {
        "images": len(made.labels),
        "rejected": made.rejected,
        "encoding_seconds": round(encoding, 1),
        "painting_seconds": round(seconds, 1),
        "painting_cpu_seconds": round(cpu_seconds, 1),
    }


def main() -> None:
    """Print the figures as JSON."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", nargs="*", help="fedsycle's settings, such as guidance=3")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sheet", type=Path, help="where to write the contact sheet")
    parser.add_argument("--folder", type=Path, help="a <domain>/<class>/ folder, such as PACS")
    parser.add_argument("--count", type=int, default=400, help="images to draw from the folder")
    parser.add_argument("--size", type=int, default=64, help="pixels a side for the folder")
    parser.add_argument("--leaver", help="default: sky, or cartoon for a folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threads(options.threads):
        os.environ["FU_CACHE"] = scratch
        print(json.dumps(measure(options, Path(scratch))))


if __name__ == "__main__":
    main()
