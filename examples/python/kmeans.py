"""Clusters points by Lloyd's k-means. The points are sent once, and each round sends the centres.

    python kmeans.py [POINTS.npy [CLUSTERS]]

Without a file it makes 200,000 points around 32 centres.
"""

import sys
from typing import Any

import numpy
from numpy.typing import NDArray

import gemm_client

Array = NDArray[Any]


def first_centres(
    client: gemm_client.Client, points: gemm_client.StoredMatrix, count: int
) -> Array:
    """k-means++: a point that is far from all centres so far is likelier to be the next."""
    random = numpy.random.default_rng(0)
    chosen = [int(random.integers(len(points)))]
    least = numpy.full(len(points), numpy.inf)
    while len(chosen) < count:
        distances, _ = client.nearest(points, points[chosen[-1:]], k=1, metric="l2")
        least = numpy.minimum(least, distances[:, 0])
        chosen.append(int(random.choice(len(points), p=least / least.sum())))
    return numpy.asarray(points[chosen])  # Only these rows are fetched.


def kmeans(client: gemm_client.Client, points: Array, count: int) -> tuple[Array, Array]:
    """The centres, and the number of each point's centre."""
    stored = client.put(points)
    centres, labels = first_centres(client, stored, count), numpy.full(len(points), -1)
    for step in range(100):
        distances, indices = client.nearest(stored, centres, k=1, metric="l2")
        moved = numpy.count_nonzero(indices[:, 0] != labels)
        print(f"round {step}: mean squared distance {distances.mean():.4g}, {moved} points moved")
        if moved == 0:
            break
        labels = indices[:, 0]
        sizes = numpy.bincount(labels, minlength=count)
        sums = numpy.stack([numpy.bincount(labels, column, count) for column in points.T], axis=1)
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return centres, labels


def main() -> None:
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 32
    if len(sys.argv) > 1:
        points = numpy.load(sys.argv[1])
        points = points.astype(numpy.promote_types(points.dtype, "float32"))
    else:
        random = numpy.random.default_rng(1)
        around = 30 * random.standard_normal((count, 16), "float32")
        points = random.choice(around, 200_000) + random.standard_normal((200_000, 16), "float32")
    _, labels = kmeans(gemm_client.Client(), points, count)
    print("sizes of the clusters:", *sorted(numpy.bincount(labels, minlength=count)))


if __name__ == "__main__":
    main()
