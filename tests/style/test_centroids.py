import pytest
import torch
from threadpoolctl import threadpool_limits

from fu_flower.fedsycle.centroids import centroids


def points(counts):
    return torch.tensor([[float(place)] for place, count in counts.items() for _ in range(count)])


def test_centroids_are_the_means_of_clusters():
    means = centroids(points({0: 6, 2: 6, 100: 10}), 2, 10, seed=2**62)
    assert (means.tolist(), means.dtype) == ([[1.0], [100.0]], torch.float32)


def test_a_small_cluster_joins_the_nearest():
    means = centroids(points({0: 20, 100: 9, 200: 1}), 3, 10, seed=0)
    assert means.tolist() == [[0.0], [110.0]]


def test_an_outlier_is_never_sent_alone():
    assert centroids(points({0: 49, 1000: 1}), 5, 10, seed=0).tolist() == [[20.0]]


def test_equal_styles_give_one_centroid():
    assert centroids(points({3: 50}), 5, 1, seed=0).tolist() == [[3.0]]


@pytest.mark.parametrize("count", [0, 9])
def test_too_few_samples_are_refused(count):
    with pytest.raises(ValueError, match=f"{count} training images.*at least 10"):
        centroids(torch.randn(count, 4), 5, 10, seed=0)


def test_the_thread_count_changes_nothing():
    styles = torch.randn(600, 8)
    expected = centroids(styles, 5, 10, seed=1)
    with threadpool_limits(2):
        assert centroids(styles, 5, 10, seed=1).equal(expected)
