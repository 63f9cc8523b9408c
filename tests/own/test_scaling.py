"""The coarse scales of a table's columns."""

import pytest
import torch
from sklearn.datasets import load_breast_cancer

from fu_flower.models import initial_weights, restore
from fu_flower.models.architecture import Architecture
from fu_flower.models.rescaling import rescaled
from fu_flower.models.scaling import Scaling, coarse_scales, fitted, scale_terms

NOISE = torch.randn(200, 1, generator=torch.Generator().manual_seed(0))
CANCER = torch.tensor(load_breast_cancer().data).float()
WIDE = torch.randn(600, 300, generator=torch.Generator().manual_seed(1)) * torch.arange(1, 301) + 40


def layer_for(*clients):
    layer, weights = (
        Scaling(clients[0].shape[1]),
        fitted(scale_terms(map(coarse_scales, clients), clients[0].shape[1])),
    )
    layer.load_state_dict({name.removeprefix("scaling."): v for name, v in weights.items()})
    return layer


@pytest.mark.parametrize(("centre", "spread"), [(7.4, 0.05), (2015, 3), (-1e9, 1e7), (0, 1e-12)])
def test_any_unit_comes_out_near_the_standard_one(centre, spread):
    numbers = centre + spread * NOISE
    scaled = layer_for(*numbers.chunk(4))(numbers)
    assert abs(scaled.mean()) < 1
    assert 0.4 < scaled.std() < 2


def test_a_rare_flag_and_a_column_that_is_constant_at_each_client_stay_in():
    flags, altitudes = (NOISE > 2).float(), torch.tensor([[300.0], [1500.0]]).repeat(100, 1)
    assert len(layer_for(flags)(flags).unique()) == 2
    assert len(layer_for(altitudes[::2], altitudes[1::2])(altitudes).unique()) == 2


def test_a_column_of_four_numbers_gives_nothing():
    numbers = NOISE.where(torch.arange(200)[:, None] < 4, torch.nan)
    assert not coarse_scales(numbers).any()
    assert not coarse_scales(NOISE[:0]).any()


def test_a_drawn_row_does_not_show_how_extreme_it_is():
    one, other = (torch.cat([NOISE[:4], torch.tensor([[far]])]) for far in (10.0, 1e9))
    assert coarse_scales(one).equal(coarse_scales(other))


def test_no_row_changes_the_scale_of_a_yes_or_no_column():
    flags = (torch.tensor([-9, -2, 0, 2.5, 9]) < NOISE).float()
    layer = layer_for(*flags.chunk(4))
    assert layer(flags).equal(2 * flags - 1)


def test_a_client_that_fills_a_column_with_zeros_does_not_set_its_scale():
    numbers = 1e-3 * NOISE
    assert 0.5 < layer_for(*numbers.chunk(3), torch.zeros(200, 1))(numbers).std() < 2


def test_a_scale_depends_on_the_rows_and_not_on_their_order():
    numbers = torch.cat([NOISE.round(), 3 * NOISE.flip(0).round()], dim=1)
    numbers[::3, 1] = torch.nan
    assert coarse_scales(numbers).equal(coarse_scales(numbers[NOISE[:, 0].argsort()]))
    assert (coarse_scales(numbers)[2] > 0).all()


@pytest.mark.parametrize("table", [CANCER, WIDE], ids=["breast cancer", "300 columns"])
def test_few_rows_change_any_scale_and_the_columns_still_come_out_standard(table):
    changes = []
    for rows in table.chunk(4):
        whole, places = coarse_scales(rows), torch.arange(len(rows))
        changes += [not coarse_scales(rows[places != row]).equal(whole) for row in places]
    assert sum(changes) / len(table) < 0.05
    scaled = layer_for(*table.chunk(4))(table)
    assert (scaled.std(0).log2().abs() < 1).float().mean() >= 0.9
    assert scaled.mean(0).abs().max() < 1.5


@pytest.mark.parametrize(("backbone", "conditioned"), [("linear", False), ("mlp", True)])
def test_a_trained_network_answers_the_same_with_new_scales(backbone, conditioned):
    task = {"name": "table", "values": {"columns": ["a", "b"], "categories": []}}
    shape = {"channels": 0, "image_size": 0, "classes": 2, "task": task}
    architecture = Architecture(backbone=backbone, conditioned=conditioned, **shape)
    numbers = NOISE.view(100, 2).clamp(-1.5, 1.5)
    scales = torch.tensor([[5.0, 0, 1], [5, 4, 4]]).double()[:, None, :, None].expand(2, 1, 3, 2)
    old, new = (fitted(scale_terms(each, each.shape[2])) for each in scales)
    before = initial_weights(architecture, 0) | old
    after = rescaled(architecture, before, new)
    assert all(after[name].equal(new[name]) for name in new)
    numbers[::7] = torch.nan
    cells = torch.stack([numbers, torch.zeros_like(numbers)], dim=2)
    networks = [restore(architecture, weights) for weights in (before, after)]
    logits = [network.logits({network.task.key: cells}) for network in networks]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-3)
