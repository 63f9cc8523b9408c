import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fu_flower import BadInput
from fu_flower.data.partition import dirichlet, pathological
from fu_flower.data.simulated import simulate
from fu_flower.data.splits import split, stratified_order
from fu_flower.settings import validate

LABELS = np.arange(1000) % 10


def rows_of(values):
    return {c: held.rows for c, held in simulate(validate(values)).items()}


@given(st.integers(0, 999), st.integers(2, 60), st.sampled_from([1e-6, 0.01, 0.1, 100.0]))
def test_dirichlet_shares_no_sample_and_leaves_no_client_empty(seed, clients, alpha):
    parts = dirichlet(LABELS[:300], clients, alpha, np.random.default_rng(seed))
    assert len(parts) == clients
    assert min(map(len, parts)) > 0
    assert sorted(np.concatenate(parts)) == list(range(300))


def test_a_lower_concentration_gives_purer_clients():
    def purity(alpha):
        parts = dirichlet(LABELS, 10, alpha, np.random.default_rng(0))
        return np.mean([np.bincount(LABELS[rows]).max() / len(rows) for rows in parts])

    assert purity(0.01) > 0.8 > purity(0.5) > 0.2 > purity(100)


@given(st.integers(0, 999), st.integers(5, 30), st.integers(2, 10))
def test_pathological_gives_each_client_exactly_its_classes(seed, clients, per_client):
    parts = pathological(LABELS, clients, per_client, np.random.default_rng(seed))
    assert {len(set(LABELS[rows])) for rows in parts} == {per_client}
    assert sorted(np.concatenate(parts)) == list(range(1000))


@pytest.mark.parametrize("partition", ["iid", "dirichlet", "pathological"])
def test_a_hundred_clients_on_five_hundred_samples(partition):
    values = {"partition": partition, "concentration": 0.01, "clients": 100, "limit": 500}
    clients = rows_of({"data": values})
    assert all(len(rows["train"]) for rows in clients.values())
    every = np.concatenate([part for rows in clients.values() for part in rows.values()])
    assert sorted(every) == list(range(500))


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"clients": 100, "limit": 50}, "data.limit"),
        ({"partition": "pathological", "clients": 2}, "data.classes-per-client"),
        ({"partition": "pathological", "classes-per-client": 11}, "data.classes-per-client"),
    ],
)
def test_an_impossible_partition_names_the_keys_to_change(values, remedy):
    with pytest.raises(BadInput, match=remedy):
        rows_of({"data": values})


def test_data_seed_fixes_the_partition_whatever_the_seed():
    first, same, other = (
        rows_of(values)["0"]["train"]
        for values in ({"seed": 1}, {"seed": 2, "data.seed": 1}, {"seed": 2})
    )
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


def test_subsets_and_splits_keep_the_classes_in_proportion():
    labels, rng = np.repeat([0, 1, 2], [600, 300, 100]), np.random.default_rng(0)
    assert np.bincount(labels[stratified_order(labels, rng)[:100]]).tolist() == [60, 30, 10]
    counts = [np.bincount(labels[rows]).tolist() for rows in split(labels, 0.1, 0.2, rng)]
    assert counts == [[420, 210, 70], [60, 30, 10], [120, 60, 20]]
