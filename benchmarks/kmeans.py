"""How well k-means clusters, beside scikit-learn: python benchmarks/kmeans.py [EMBEDDINGS.npy]

Both have their default options and one run for each seed. No time is taken, so any engine serves.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from common import print_table
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import wgpu_native_ffi as wn


def finds_every_blob(labels: NDArray[Any], true_labels: NDArray[Any], k: int) -> bool:
    """Tell whether the ``k`` clusters are exactly the blobs, in any order."""
    label_pairs = set(zip(true_labels, labels, strict=True))
    return len(label_pairs) == k and len(set(labels)) == k


def compare(
    name: str, rows: NDArray[Any], k: int, true_labels: NDArray[Any] | None, options: argparse.Namespace
) -> list[str]:
    """Return the table's row for one set of rows."""
    seeds = range(options.seeds)
    ours = [wn.kmeans(rows, k, seed=seed, device=options.device) for seed in seeds]
    theirs = [KMeans(k, n_init=1, random_state=seed).fit(rows) for seed in seeds]
    ratio = np.mean([run.inertia for run in ours]) / np.mean([run.inertia_ for run in theirs])
    if true_labels is None:
        return [name, str(k), f"{ratio:.3f}", "", ""]

    our_finds = sum(finds_every_blob(run.labels, true_labels, k) for run in ours)
    their_finds = sum(finds_every_blob(run.labels_, true_labels, k) for run in theirs)
    return [name, str(k), f"{ratio:.3f}", str(our_finds), str(their_finds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", nargs="?", metavar="EMBEDDINGS.npy")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--device")
    options = parser.parse_args()

    table = []
    for dim, k, deviation in [(32, 10, 1), (32, 20, 1), (8, 20, 1), (64, 100, 2)]:
        rows, truth = make_blobs(5000, dim, centers=k, cluster_std=deviation, random_state=1)
        table.append(compare(f"Blobs of {dim} dimensions", rows.astype(np.float32), k, truth, options))
    if options.embeddings:
        rows = np.load(options.embeddings).astype(np.float32)
        table.append(compare(f"{len(rows):,} embeddings", rows, 128, None, options))
    print_table(
        ["Rows", "k", "Mean inertia over theirs", "Seeds that find every blob", "scikit-learn's"], table
    )


if __name__ == "__main__":
    main()
