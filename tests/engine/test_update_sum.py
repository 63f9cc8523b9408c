import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fu_flower.engine import UpdateSum, seeded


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
    for node in nodes:
        merged.merge(node.total)
    assert torch.equal(alone.apply()["w"], merged.apply()["w"])


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e30])
def test_a_diverged_update_is_refused_and_leaves_no_trace(value):
    total = UpdateSum({"w": torch.zeros(2)})
    assert not total.add({"w": torch.tensor([1.0, value])}, 0.5)
    assert not total.total.any()
