"""Every head after a run's first has secret noise, and unchanged data keeps its head."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.closed_form import DIGITS, head, pooled
from support.runs import model_hash, places

import fu_flower
from fu_flower import Run
from fu_flower.store.model import Model

WIDE = DIGITS | {"ridge.width": 720, "ridge.penalty": 0.1}


@pytest.fixture
def run(tmp_path):
    return fu_flower.train(tmp_path / "run", WIDE, progress=False).path


def in_split(run, split):
    return [name for name, (_, own) in places(run).items() if own == split]


def likeness(before, after, features, row):
    """Return the whitened cosine of a sample with the best guess from two heads."""
    centred = features[:, :-1] - features[:, :-1].mean(0)
    gram = centred.T @ centred
    root = torch.linalg.cholesky(gram + 0.1 * gram.diagonal().mean() * torch.eye(len(gram)))
    guess = torch.linalg.svd(root.T @ (before - after).double().T[:-1], full_matrices=False).U[:, 0]
    sample = torch.linalg.solve_triangular(root, centred[row, :, None], upper=False)[:, 0]
    return float(F.cosine_similarity(guess, sample, dim=0).abs())


def test_two_exact_heads_give_the_sample_and_the_default_hides_it(run, tmp_path):
    (features, _), first, found = pooled(run), head(run), {0: [], None: []}
    for row, sample in enumerate(in_split(run, "train")[:4]):
        for noise, seen in found.items():
            copy = shutil.copytree(run, tmp_path / f"{row}-{noise}")
            fu_flower.forget(copy, samples=sample, settings={"ridge.noise": noise}, progress=False)
            seen.append(likeness(first, head(copy), features, row))
    assert min(found[0]) > 0.9
    assert np.mean(found[None]) < 0.2
    assert fu_flower.evaluate(copy)["general_accuracy"] > 0.93


def test_the_first_head_repeats_and_no_later_one_does(run, tmp_path):
    twin = fu_flower.train(tmp_path / "twin", WIDE, progress=False).path
    assert model_hash(run) == model_hash(twin)
    copy, sample = shutil.copytree(run, tmp_path / "copy"), in_split(run, "train")[0]
    one, other = (fu_flower.forget(each, samples=sample).model().weights for each in (run, copy))
    assert not any(one[name].equal(other[name]) for name in ("head.weight", "prior"))


def test_unchanged_data_keeps_its_head_and_a_reference_has_its_own(run):
    sample = in_split(run, "train")[0]
    noisy = head(fu_flower.forget(run, samples=sample))
    assert head(fu_flower.forget(run, samples=sample, method="retrain")).equal(noisy)
    assert fu_flower.train(run).rounds == 1
    for split in ("validation", "test"):
        assert head(fu_flower.forget(run, samples=in_split(run, split)[0])).equal(noisy)
    assert not Run.open(run).in_ancestry()

    fu_flower.audit(run, {"audit.retrainings": 2})
    heads = [Model.load(path).weights["head.weight"] for path in run.glob("references/*/round-*")]
    last = Run.open(run).record.requests[-1]
    assert (len(heads), Run.open(run).verdict(last)) == (2, "forgotten")
    exact = head(fu_flower.train(run, {"ridge.noise": 0}))
    assert len({tensor.numpy().tobytes() for tensor in (noisy, exact, *heads)}) == 4
