import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fu_flower.engine import UpdateSum, seeded
from fu_flower.engine.sums import FIGURES, HEADS, Sum


def test_the_weighted_mean_of_a_case_worked_by_hand():
    total = UpdateSum({"w": torch.tensor([1.0, 2.0]), "count": torch.tensor(10)})
    total.add({"w": torch.tensor([5.0, 2.0]), "count": torch.tensor(13)}, 0.75)
    total.add({"w": torch.tensor([1.0, -2.0]), "count": torch.tensor(11)}, 0.25)
    mean = total.apply()
    assert mean["w"].tolist() == [4.0, 1.0]
    assert (mean["count"].dtype, mean["count"].shape, int(mean["count"])) == (torch.int64, (), 12)


@given(st.permutations(range(7)), st.lists(st.integers(0, 2), min_size=7, max_size=7))
def test_grouping_and_order_change_no_bit(order, node_of):
    with seeded(0):
        start, *clients = ({"w": torch.randn(50) * 10**n} for n in (0, -4, -2, 0, 0, 1, 2, 3))
    alone, merged = UpdateSum(start), UpdateSum(start)
    nodes = [UpdateSum(start) for _ in range(3)]
    for position, shuffled in enumerate(order):
        alone.add(clients[position], 1 / 7)
        nodes[node_of[shuffled]].add(clients[shuffled], 1 / 7)
    server = Sum({"update": merged.total})
    assert all(server.add({"update": node.total}) for node in nodes)
    merged.total = server["update"]
    assert torch.equal(alone.apply()["w"], merged.apply()["w"])


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e30])
def test_a_diverged_update_is_refused_and_leaves_no_trace(value):
    total = UpdateSum({"w": torch.zeros(2)})
    assert not total.add({"w": torch.tensor([1.0, value])}, 0.5)
    assert not total.total.any()


def test_frozen_tensors_are_no_part_of_the_sum():
    total = UpdateSum({"w": torch.zeros(2), "base": torch.ones(5)}, frozen={"base"})
    total.add({"w": torch.ones(2)}, 0.5)
    assert len(total.total) == 2
    assert {n: v.tolist() for n, v in total.apply().items()} == {"w": [0.5] * 2, "base": [1] * 5}


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=20))
def test_figures_add_up_as_exactly_as_a_float_can_hold_them(values):
    total = Sum({"x": FIGURES.zeros()})
    assert all(total.add({"x": FIGURES.encode(value)}) for value in values)
    assert float(FIGURES.decode(total["x"])) == pytest.approx(math.fsum(values), 1e-15, 1e-28)


def test_a_small_figure_survives_beside_large_ones_that_cancel():
    digits = sum(FIGURES.encode(value) for value in (1e18, 1e-9, -1e18))
    assert float(FIGURES.decode(digits)) == pytest.approx(1e-9, rel=1e-15)


@pytest.mark.parametrize("value", [math.nan, math.inf, -(2.0**40)])
def test_what_whole_numbers_cannot_hold_is_refused(value):
    with pytest.raises(ValueError, match="too large, or is not finite"):
        HEADS.encode([0.0, value])


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"count": torch.ones(2)},
        {"count": torch.tensor([1, 1, 1])},
        {"count": torch.tensor([1, 1]), "other": torch.tensor(1)},
        {"count": torch.tensor([1, 1]), "cells/a": torch.tensor([[9], [1]])},
        {"count": torch.tensor([1, 1]), "cells/a": torch.tensor([[0], [-1]])},
    ],
)
def test_terms_that_do_not_fit_add_nothing(terms):
    cells = torch.zeros(9, dtype=torch.int64).to_sparse()
    total = Sum({"count": torch.zeros(2, dtype=torch.int64), "cells/": cells})
    assert total.add({"count": torch.tensor([1, 2]), "cells/a": torch.tensor([[8], [3]])})
    assert not total.add(terms)
    assert total["count"].tolist() == [1, 2]
    assert total.named("cells")["a"].to_dense().tolist() == [0] * 8 + [3]
