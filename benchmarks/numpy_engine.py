"""One query on the NumPy engine, beside faiss-cpu, all on one thread: python benchmarks/numpy_engine.py

IvfIndex meets IndexIVFFlat with the same centroids and nprobe. A float16 FlatIndex meets IndexScalarQuantizer
with QT_fp16, and IndexFlat, which holds float32. Each call has another query. For cosine, faiss gets unit
rows and queries, and takes inner products.
"""

from __future__ import annotations

import os

# BLAS and OpenMP read these as they load.
os.environ.update(
    dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
    )
)

import argparse
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from common import print_table, race
from ivf import clustered
from numpy.typing import NDArray

import wgpu_native_ffi as wn

K, QUERIES, CHECKED_QUERIES = 10, 500, 3
METRICS = ("euclidean", "cosine", "dot")
SHAPES = ("100000x128", "1000000x128", "200000x384")
OURS, PEER, FLAT = "here", "peer", "IndexFlat"
HAS_FAISS = importlib.util.find_spec("faiss") is not None

Vectors = NDArray[np.float32]


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)


def true_scores(query: Vectors, rows: NDArray[Any], metric: str) -> NDArray[np.float64]:
    q, scores = query.astype(np.float64)[None], []
    for start in range(0, len(rows), 4096):
        x = rows[start : start + 4096].astype(np.float64)
        if metric == "euclidean":
            scores.append(np.linalg.norm(x - q, axis=1))
        else:
            scores.append(unit(x) @ unit(q)[0] if metric == "cosine" else x @ q[0])
    return np.concatenate(scores)


def check(index: Any, rows: NDArray[Any], queries: Vectors, metric: str) -> None:
    """Against a float64 brute force, and bit for bit against the same queries in a batch."""
    batch = index.search(queries[:100], K)
    for i, query in enumerate(queries[:100]):
        scores, ids = index.search(query, K)
        assert (ids == batch.ids[i]).all() and (scores == batch.scores[i]).all(), "A batch differs."
        np.testing.assert_allclose(scores, true_scores(query, rows[ids], metric), rtol=1e-5, atol=1e-6)
        if i < CHECKED_QUERIES and isinstance(index, wn.FlatIndex):
            best = np.sort(true_scores(query, rows, metric))[:: 1 if metric == "euclidean" else -1]
            np.testing.assert_allclose(scores, best[:K], rtol=1e-5, atol=1e-6)


def peers_of(index: Any, rows: Vectors, metric: str) -> dict[str, Any]:
    import faiss

    dim, kind = rows.shape[1], faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
    scaled = unit if metric == "cosine" else np.asarray
    if isinstance(index, wn.FlatIndex):
        half = faiss.IndexScalarQuantizer(dim, faiss.ScalarQuantizer.QT_fp16, kind)
        peers = {PEER: half, FLAT: faiss.IndexFlat(dim, kind)}
        for peer in peers.values():
            peer.add(scaled(rows))
        return peers
    # For dot, IvfIndex puts a row in the nearest list, but probes by dot product. The peer gets those lists.
    assigning, probing = faiss.IndexFlat(dim, faiss.METRIC_L2), faiss.IndexFlat(dim, kind)
    for quantizer in (assigning, probing):
        quantizer.add(scaled(index.centroids))
    peer = faiss.IndexIVFFlat(assigning, dim, index.n_list, kind)
    peer.add(scaled(rows))
    peer.quantizer, peer.nprobe = probing, index.nprobe
    peer.referenced_objects.append(probing)
    return {PEER: peer}


def in_turn(search: Callable[[Vectors, int], object], queries: Vectors, first: int) -> Callable[[], object]:
    following = itertools.cycle(np.roll(queries, -first, axis=0))
    return lambda: search(next(following), K)


def measured(index: Any, rows: Vectors, queries: Vectors, metric: str, seconds: float) -> list[str]:
    check(index, rows.astype(index.dtype, copy=False), queries, metric)
    calls = {OURS: in_turn(index.search, queries, 0)}
    if HAS_FAISS:
        peers, theirs = peers_of(index, rows, metric), unit(queries) if metric == "cosine" else queries
        same = index.search(queries[:20], K).ids[:, :, None] == peers[PEER].search(theirs[:20], K)[1][:, None]
        assert same.any(axis=2).mean() > 0.95, "The peer finds other rows."
        calls |= {name: in_turn(each.search, theirs[:, None], QUERIES // 2) for name, each in peers.items()}
    times = race(calls, seconds, turns=10)
    cells = [f"{times[OURS] * 1e3:.3f}"]
    for name in (PEER, FLAT):
        cells += (
            [f"{times[name] * 1e3:.3f}", f"{times[name] / times[OURS]:.2f}"] if name in times else ["", ""]
        )
    return cells


def data_sets(options: argparse.Namespace) -> Iterator[tuple[Vectors, Vectors]]:
    """Rows and queries."""
    if options.file:
        vectors = np.load(options.file).astype(np.float32)
        chosen = np.random.default_rng(0).choice(len(vectors), QUERIES, replace=False)
        yield np.delete(vectors, chosen, axis=0), vectors[chosen]
    for shape in options.shapes or (() if options.file else SHAPES):
        count, dim = map(int, shape.split("x"))
        yield clustered(count, dim, 1), clustered(QUERIES, dim, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", help=f"a .npy file of vectors; {QUERIES} become the queries")
    parser.add_argument("--shapes", nargs="+", metavar="ROWSxDIM", help=f"by default {' '.join(SHAPES)}")
    parser.add_argument("--metrics", nargs="+", choices=METRICS, default=METRICS)
    parser.add_argument("--iterations", type=int, default=4, help="of k-means")
    parser.add_argument("--seconds", type=float, default=0.6, help="to spend on each contender")
    options, table = parser.parse_args(), []
    for rows, queries in data_sets(options):
        count, dim = rows.shape
        for metric in options.metrics:
            line = partial(measured, rows=rows, queries=queries, metric=metric, seconds=options.seconds)
            with wn.IvfIndex(dim, metric=metric, kmeans_iters=options.iterations, device="cpu") as ivf:
                ivf.build(rows)
                table.append([f"{count:,} x {dim}", f"IVF, {ivf.nprobe} of {ivf.n_list}", metric, *line(ivf)])
            with wn.FlatIndex(dim, metric=metric, dtype="float16", device="cpu") as flat:
                flat.add(rows)
                table.append([f"{count:,} x {dim}", "float16", metric, *line(flat)])
    peer = f"faiss-cpu {importlib.import_module('faiss').__version__}" if HAS_FAISS else "no faiss-cpu"
    print(f"NumPy {np.__version__}, {peer}. All answers were right.")
    header = [
        "Rows",
        "Index",
        "Metric",
        "Here, ms",
        "Peer, ms",
        "Speed-up over the peer",
        f"{FLAT}, ms",
        f"Speed-up over {FLAT}",
    ]
    print_table(header, sorted(table, key=lambda cells: cells[1] == "float16"))


if __name__ == "__main__":
    main()
