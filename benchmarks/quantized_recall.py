"""Recall@10 by bits and rescore, on each engine: python benchmarks/quantized_recall.py ROWS.npy QUERIES.npy

It measures no time, so a software adapter serves. All the lists are probed, so only the codes lose hits.
"""

from __future__ import annotations

import argparse

import numpy as np
from common import print_table
from ivf import K

import wgpu_native_ffi as wn

RESCORES = (0, 2, 4, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs=2, metavar="FILE.npy")
    parser.add_argument("--lists", type=int, default=128)
    options = parser.parse_args()
    rows, queries = (np.load(name).astype(np.float32) for name in options.files)
    centroids, table = wn.kmeans(rows, options.lists, device="cpu").centroids, []
    worst_right = wn.knn(queries, rows, K, device="cpu").scores[:, -1:] * (1 + 1e-6)  # So that ties count
    for bits in (1, 2, 4):
        for device in ("cpu", "webgpu"):
            with wn.QuantizedIndex(rows.shape[1], bits=bits, nprobe=options.lists, device=device) as index:
                index.train(centroids=centroids)
                index.add(rows)
                hits = (rows[index.search(queries, K, rescore=rescore).ids] for rescore in RESCORES)
                right = (np.linalg.norm(each - queries[:, None], axis=2) <= worst_right for each in hits)
                table.append([str(bits), device, *(f"{each.mean():.3f}" for each in right)])
    print_table(["Bits", "Engine", *(f"rescore={rescore}" for rescore in RESCORES)], table)


if __name__ == "__main__":
    main()
