"""The coarse scales of a table's columns."""

import pytest
import torch
from sklearn.datasets import load_breast_cancer

from fu_flower.models import initial_weights, restore
from fu_flower.models.architecture import Architecture
from fu_flower.models.rescaling import rescaled
from fu_flower.models.scaling import Scaling, coarse_scales, fitted

NOISE = torch.randn(200, 1, generator=torch.Generator().manual_seed(0))


def layer_for(*clients):
    layer, weights = (
        Scaling(clients[0].shape[1]),
        fitted(torch.stack([*map(coarse_scales, clients)])),
    )
    layer.load_state_dict({name.removeprefix("scaling."): v for name, v in weights.items()})
    return layer


@pytest.mark.parametrize(("centre", "spread"), [(7.4, 0.05), (2015, 3), (-1e9, 1e7), (0, 1e-12)])
def test_any_unit_comes_out_near_the_standard_one(centre, spread):
    numbers = centre + spread * NOISE
    scaled = layer_for(*numbers.chunk(4))(numbers)
    assert abs(scaled.mean()) < 1
    assert 0.3 < scaled.std() < 2


def test_a_rare_flag_and_a_column_that_is_constant_at_each_client_stay_in():
    flags, altitudes = (NOISE > 2).float(), torch.tensor([[300.0], [1500.0]]).repeat(100, 1)
    assert len(layer_for(flags)(flags).unique()) == 2
    assert len(layer_for(altitudes[::2], altitudes[1::2])(altitudes).unique()) == 2


def test_a_column_of_four_numbers_gives_nothing():
    numbers = NOISE.where(torch.arange(200)[:, None] < 4, torch.nan)
    assert not coarse_scales(numbers).any()
    assert not coarse_scales(NOISE[:0]).any()


def test_one_row_seldom_changes_a_columns_scale():
    first, *others = torch.tensor(load_breast_cancer().data).float().chunk(4)
    rest = [*map(coarse_scales, others)]

    def scales(rows):
        weights = fitted(torch.stack([coarse_scales(rows), *rest]))
        return torch.stack([weights["scaling.mean"], weights["scaling.factor"]])

    whole, rows = scales(first), torch.arange(len(first))
    changes = torch.stack([(scales(first[rows != row]) != whole).any(0) for row in rows])
    assert changes.float().mean() < 0.02


@pytest.mark.parametrize(("backbone", "conditioned"), [("linear", False), ("mlp", True)])
def test_a_trained_network_answers_the_same_with_new_scales(backbone, conditioned):
    task = {"name": "table", "values": {"columns": ["a", "b"], "categories": []}}
    shape = {"channels": 0, "image_size": 0, "classes": 2, "task": task}
    architecture = Architecture(backbone=backbone, conditioned=conditioned, **shape)
    numbers = NOISE.view(100, 2).clamp(-1.5, 1.5)
    old, new = (fitted(coarse_scales(rows)[None]) for rows in (numbers, 4 * numbers + 4))
    before = initial_weights(architecture, 0) | old
    after = rescaled(architecture, before, new)
    assert all(after[name].equal(new[name]) for name in new)
    numbers[::7] = torch.nan
    cells = torch.stack([numbers, torch.zeros_like(numbers)], dim=2)
    networks = [restore(architecture, weights) for weights in (before, after)]
    logits = [network.logits({network.task.key: cells}) for network in networks]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-3)
