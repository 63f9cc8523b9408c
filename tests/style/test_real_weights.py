"""The published weights, where the Hub's cache already holds them. Nothing is downloaded."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fu_flower.engine import Hardware, choose_device
from fu_flower.fedsycle.auxiliary import generate
from fu_flower.fedsycle.backends import check_available, open_encoder, open_generator
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_spec
from fu_flower.utils.errors import BadInput

pytestmark = pytest.mark.slow

CLASSES = ["dog", "house"]


def pacs(domain, start):
    """Read eight images of each class."""
    root = Path(os.environ.get("FU_TEST_DATA", ""), "pacs128", domain)
    if "FU_TEST_DATA" not in os.environ or not root.is_dir():
        pytest.skip("FU_TEST_DATA names no folder that holds pacs128")
    paths = [path for name in CLASSES for path in sorted((root / name).iterdir())[start:][:8]]
    pixels = np.stack([Image.open(path).convert("RGB") for path in paths])
    return torch.from_numpy(pixels), torch.arange(2).repeat_interleave(8)


@pytest.mark.parametrize("backend", ["compact", "deadiff", "ip-adapter"])
def test_generated_photos_and_sketches_keep_their_class_and_style(backend, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    options = FedSycleOptions(backend=backend, images=2, compact_steps=200)
    spec, device = encoder_spec(options, "pacs"), choose_device("auto")
    try:
        check_available(options, spec, has_public=True)
    except BadInput:
        pytest.skip(f"the weights of {backend} are not in the Hugging Face cache")
    (pixels, labels), public = (
        tuple(map(torch.cat, zip(pacs("photo", start), pacs("sketch", start), strict=True)))
        for start in (0, 8)
    )
    encoder = open_encoder(spec, device)
    content, style = encoder.encode(pixels)
    styles = torch.stack([rows.mean(0) for rows in style.chunk(2)])
    generator = open_generator(options, spec, CLASSES, 128, 3, public, Hardware(device), 0)

    generated = generate(generator, styles, 2, 2, tmp_path, seed=0)

    generated_content, generated_style = encoder.encode(generated.pixels)
    classes = labels[torch.cdist(generated_content, content).argmin(1)]
    assert (classes == generated.labels).float().mean() >= 0.75
    assert (
        torch.cdist(generated_style, styles).argmin(1) == generated.centroids
    ).float().mean() >= 0.75
