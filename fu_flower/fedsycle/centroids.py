"""Clustering a client's styles into the few centroids that it sends in place of its images."""

import numpy as np
import torch
from torch import Tensor


def centroids(styles: Tensor, count: int, min_size: int, seed: int) -> Tensor:
    """Return at most `count` means of `styles`, each of at least `min_size` rows (Eq. 4).

    A cluster that is too small joins its nearest neighbour, since the centroid of a few images
    says much about each of them.
    """
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    if len(styles) < max(min_size, 1):
        raise ValueError(
            f"it has {len(styles)} training images, and a style centroid must cover at least "
            f"{max(min_size, 1)}"
        )
    points = styles.detach().cpu().double().numpy()
    count = min(count, len(np.unique(points, axis=0)), len(points) // max(min_size, 1))
    with threadpool_limits(1):  # Threads would add their partial sums in any order.
        assigned = KMeans(count, n_init=4, random_state=seed % 2**32).fit_predict(points)
    clusters = [points[assigned == cluster] for cluster in np.unique(assigned)]
    clusters.sort(key=len, reverse=True)
    while len(clusters[-1]) < min_size:
        small = clusters.pop()
        gaps = [np.square(other.mean(0) - small.mean(0)).sum() for other in clusters]
        nearest = int(np.argmin(gaps))
        clusters[nearest] = np.concatenate([clusters[nearest], small])
        clusters.sort(key=len, reverse=True)
    return torch.from_numpy(np.stack([cluster.mean(0) for cluster in clusters])).float()
