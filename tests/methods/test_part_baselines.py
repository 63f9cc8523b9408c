"""The steps of the baselines that were designed for classes and samples."""

import torch
from support.methods import SMALL

import fu_flower
from fu_flower.models import Vectors
from fu_flower.strategies.baselines.prune import tf_idf
from fu_flower.strategies.baselines.salun import salient
from fu_flower.strategies.baselines.ssd import dampening


def test_ssd_dampens_only_what_matters_far_more_to_the_erased_data():
    forgotten, retained = torch.tensor([100.0, 5, 0, 20]), torch.tensor([1.0, 1, 0, 1])
    assert torch.allclose(dampening(forgotten, retained, 10, 1), torch.tensor([0.01, 1, 1, 0.05]))
    assert dampening(forgotten, retained, 10, 50).tolist() == [0.5, 1, 1, 1]


def test_salun_moves_its_share_of_the_weights_alone_despite_momentum_and_decay(tmp_path):
    assert salient(torch.tensor([1.0, -9, 3, 0]), 0.5).tolist() == [False, True, True, False]
    run = fu_flower.train(tmp_path, SMALL | {"train.momentum": 0.9, "train.weight-decay": 0.1})
    flatten = Vectors(run.record.architecture).flatten
    before = flatten(run.model().weights)
    after = fu_flower.forget(run, classes="3", method="salun", settings={"salun.share": 0.2})
    assert 0.15 < (flatten(after.model().weights) != before).float().mean() <= 0.201


def test_prune_zeroes_a_classs_own_channels_with_their_normalisation(tmp_path):
    means = torch.tensor([[9.0, 5, 0], [0, 5, 9], [0, 5, 9], [0, 5, 9]])
    assert tf_idf(means)[0].argmax() == 0
    values = {"prune.recovery-rounds": 0, "prune.share": 0.25}
    run = fu_flower.forget(fu_flower.train(tmp_path, SMALL), None, "prune", values, classes="3")
    weights = run.model().weights
    is_pruned = ~weights["backbone.0.weight"].flatten(1).any(dim=1)
    assert is_pruned.sum() == 2
    assert (weights["backbone.1.weight"] == 0).equal(is_pruned)
    assert not weights["backbone.1.bias"][is_pruned].any()
