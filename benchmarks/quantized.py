"""QuantizedIndex beside IvfIndex and faiss-cpu: python benchmarks/quantized.py EMBEDDINGS.npy

The last rows of the file are the queries. All three share their centroids. faiss-cpu runs its 1-bit RaBitQ
fast scan with exact refinement, on all cores. Recall@10 is against `knn`, which is checked against a float64
brute force. Then the signs of the rows go into a BinaryIndex, beside faiss-cpu's IndexBinaryFlat.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from common import print_table, race
from ivf import Curves, K, plot, print_curves
from search import Vectors, brute_force, print_steps

import wgpu_native_ffi as wn

OURS, ESTIMATES, IVF, FAISS = "QuantizedIndex", "QuantizedIndex, rescore=0", "IvfIndex", "faiss-cpu"
CHECKED_QUERIES = 8
FAISS_QUERIES = 1000  # For the points of its curve, other than the one that is compared

Search = Callable[..., Any]


def recall(found: Any, exact: wn.Neighbors) -> float:
    """A row that ties with the k-th counts."""
    scores, ids = found
    same = (ids[:, :, None] == exact.ids[: len(ids), None]).any(axis=2)
    return float(np.mean(same | np.isclose(scores, exact.scores[: len(ids), -1:], 1e-6, 0)))


def in_turn(search: Search, queries: Vectors) -> Callable[[], object]:
    """Each call asks another query, so that its rows are in no cache."""
    coming = cycle(queries)
    return lambda: search(next(coming), K)


def faiss_search(rows: Vectors, centroids: Vectors) -> Search:
    import faiss

    index = faiss.index_factory(rows.shape[1], f"IVF{len(centroids)},RaBitQfs,RFlat")
    lists, index.k_factor = faiss.extract_index_ivf(index), 4
    lists.quantizer.add(centroids)
    index.train(rows[: 40 * len(centroids)])
    index.add(rows)

    def search(queries: Vectors, k: int, nprobe: int) -> Any:
        lists.nprobe = nprobe
        squares, ids = index.search(queries, k)
        return np.sqrt(squares), ids

    return search


def curve(
    name: str, search: Search, queries: Vectors, exact: wn.Neighbors, options: argparse.Namespace
) -> Any:
    points = {}
    for nprobe in sorted({options.nprobe, *(2**i for i in range(2, 9) if 2**i < options.lists)}):
        is_brief = name == FAISS and nprobe != options.nprobe
        call = partial(search, asked := queries[:FAISS_QUERIES] if is_brief else queries, K, nprobe=nprobe)
        start, found, stop = time.perf_counter(), call(), time.perf_counter()
        seconds = stop - start if is_brief else race({name: call}, options.seconds / 2, turns=2)[name]
        points[nprobe] = recall(found, exact), len(asked) / seconds
    return points


def line(what: str, times: dict[str, float], ours: str, peer: str) -> list[str]:
    here, theirs = times[ours], times.get(peer, np.nan)
    return [what, f"{here * 1e3:,.3f}", peer, f"{theirs * 1e3:,.3f}", f"{theirs / here:.2f}"]


def binary(
    rows: Vectors, queries: Vectors, device: wn.Device, options: argparse.Namespace
) -> list[list[str]]:
    bits, asked = (np.packbits(each > 0, axis=1) for each in (rows, queries[:1000]))
    (index := wn.BinaryIndex(8 * bits.shape[1], device=device)).add(bits)
    searches = {"BinaryIndex": index.search}
    if importlib.util.find_spec("faiss"):
        import faiss

        (peer := faiss.IndexBinaryFlat(index.n_bits)).add(bits)
        searches[FAISS] = peer.search
        np.testing.assert_array_equal(index.search(asked, K).scores, peer.search(asked, K)[0])
    table = []
    for batch in (1, len(asked)):
        # One after the other, as faiss's idle threads go on spinning for a while.
        times = {
            n: race({n: partial(f, asked[:batch], K)}, options.seconds, 1)[n] for n, f in searches.items()
        }
        table.append(line(f"BinaryIndex, {batch:,} at a time", times, "BinaryIndex", FAISS))
    return table


def run(small: wn.Device, large: wn.Device, options: argparse.Namespace) -> None:
    rows, queries = np.split(np.load(options.embeddings).astype(np.float32, copy=False), [-options.queries])
    exact = wn.knn(queries, rows, K, device=large)
    right = np.sort(np.nan_to_num(brute_force(queries[:CHECKED_QUERIES], rows)["euclidean"]))[:, :K]
    np.testing.assert_allclose(
        exact.scores[:CHECKED_QUERIES], right, 1e-5, 1e-6
    )  # It leaves duplicates at 1e-7.
    shape, indexes = {"dim": rows.shape[1], "n_list": options.lists, "nprobe": options.nprobe}, {}

    def build(name: str, kind: Any, device: wn.Device) -> None:
        if name in indexes:
            indexes.pop(name).close()
        (index := indexes.setdefault(name, kind(**shape, device=device))).build(rows)
        index.search(rows[0], K)  # By then the GPU has finished.

    builds = {
        OURS: partial(build, OURS, wn.QuantizedIndex, small),
        IVF: partial(build, IVF, wn.IvfIndex, large),
    }
    table = [line("Build", race(builds, 0, turns=2), OURS, IVF)]
    indexes[IVF].close()
    index, ivf, held = indexes[OURS], wn.IvfIndex(**shape, device=large), small.memory.in_use
    ivf.train(centroids=index.centroids)
    ivf.add(rows)

    scores, ids = index.search(queries, K)
    same = ids[:, :, None] == exact.ids[:, None]
    assert np.isclose(scores[:, :, None], exact.scores[:, None], 2e-5, 0)[same].all(), "A score is not exact."
    searches = {OURS: index.search, ESTIMATES: partial(index.search, rescore=0), IVF: ivf.search}
    times = race({name: partial(search, queries, K) for name, search in searches.items()}, options.seconds)
    table.append(line(f"{len(queries):,} queries", times, OURS, IVF))
    table.append(line("The same with rescore=0", times, ESTIMATES, IVF))
    alone = race({name: in_turn(search, queries) for name, search in searches.items()}, options.seconds)
    table += [line("One query", alone, OURS, IVF), line("The same with rescore=0", alone, ESTIMATES, IVF)]
    for batch in (len(queries), 1) if options.profile else ():  # This reaches into the engine.
        index.search(queries[:batch], K)
        executor = index._table.quantized_store.searcher.planner.executors.newest()
        print(f"{executor.strategy.name}, batch of {executor.strategy.batch}: ", end="")
        print_steps(next(iter(executor.plans.values())).steps)

    curves: Curves = {name: curve(name, search, queries, exact, options) for name, search in searches.items()}
    if importlib.util.find_spec("faiss"):
        curves[FAISS] = curve(FAISS, faiss_search(rows, index.centroids), queries, exact, options)
        times[FAISS] = len(queries) / curves[FAISS][options.nprobe][1]
        table.insert(2, line(f"{len(queries):,} queries", times, OURS, FAISS))
    table += binary(rows, queries, large, options)

    title = f"{len(rows):,} x {rows.shape[1]}, {options.lists:,} lists, {small.info.name}"
    print(f"{title}, {small.info.driver}. All answers were right.")
    print(
        f"The index holds {held / 2**20:,.0f} MiB of the GPU; the peak was {small.memory.peak / 2**20:,.0f}."
    )
    print_table([f"nprobe {options.nprobe}", "Here, ms", "Peer", "Peer, ms", "Speed-up"], table)
    print_curves(curves)
    if options.plot:
        plot(curves, None, title, options.plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npy")
    for name, default in {"lists": 1024, "nprobe": 64, "queries": 10_000, "budget-mib": 512}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--seconds", type=float, default=0.4, help="to spend on each contender and batch")
    parser.add_argument("--profile", action="store_true", help="print each dispatch's time on the GPU")
    parser.add_argument("--plot", metavar="FILE.svg", help="draw recall against speed; needs matplotlib")
    options = parser.parse_args()
    with wn.Device(vram_budget=options.budget_mib * 2**20) as small, wn.Device() as large:
        run(small, large, options)


if __name__ == "__main__":
    main()
