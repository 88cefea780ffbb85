"""How well k-means clusters, beside scikit-learn: python benchmarks/kmeans.py [EMBEDDINGS.npy]

Both have their default options and one run for each seed. No time is taken, so any engine serves.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from common import print_table
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import wgpu_native_ffi as wn


def compared(name: str, rows: Any, k: int, truth: Any, options: argparse.Namespace) -> list[str]:
    ours = [wn.kmeans(rows, k, seed=seed, device=options.device) for seed in range(options.seeds)]
    theirs = [KMeans(k, n_init=1, random_state=seed).fit(rows) for seed in range(options.seeds)]

    def found(results: list[Any]) -> str:
        return (
            ""
            if truth is None
            else str(sum(len({*zip(truth, own, strict=True)}) == k == len({*own}) for own in results))
        )

    ratio = np.mean([each.inertia for each in ours]) / np.mean([each.inertia_ for each in theirs])
    return [
        name,
        str(k),
        f"{ratio:.3f}",
        found([each.labels for each in ours]),
        found([each.labels_ for each in theirs]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", nargs="?", metavar="EMBEDDINGS.npy")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--device")
    options, table = parser.parse_args(), []
    for dim, k, deviation in [(32, 10, 1), (32, 20, 1), (8, 20, 1), (64, 100, 2)]:
        rows, truth = make_blobs(5000, dim, centers=k, cluster_std=deviation, random_state=1)
        table.append(compared(f"Blobs of {dim} dimensions", rows.astype(np.float32), k, truth, options))
    if options.embeddings:
        rows = np.load(options.embeddings).astype(np.float32)
        table.append(compared(f"{len(rows):,} embeddings", rows, 128, None, options))
    print_table(
        ["Rows", "k", "Mean inertia over theirs", "Seeds that find every blob", "scikit-learn's"], table
    )


if __name__ == "__main__":
    main()
