"""IVF search and k-means beside their peers: python benchmarks/ivf.py

The peers are faiss-cpu's IndexIVFFlat on all cores, and a Lloyd iteration in PyTorch float32. Distances are
Euclidean. Recall@10 is against our exact search, which is checked against a float64 brute force.
"""

from __future__ import annotations

import argparse
import copy
import importlib.util
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from search import CHECKED_QUERIES, Vectors, brute_force, check, print_profile, print_steps

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.engines import engine_for
from wgpu_native_ffi.search.webgpu.kmeans import Lloyd

K = 10
TOPICS = 4096
OURS, FAISS, EXACT = "IvfIndex", "faiss-cpu", "FlatIndex"

Curves = dict[str, dict[int, tuple[float, float]]]  # By contender and nprobe: recall, and queries a second


def clustered(count: int, dim: int, seed: int) -> Vectors:
    """Clusters as wide as their centres' spread, so that they overlap. Variances fall as in embeddings."""
    rows = gaussian(count, dim, seed + 1)
    rows += gaussian(TOPICS, dim, 0)[np.random.default_rng(seed).integers(TOPICS, size=count)]
    rows /= np.sqrt(np.arange(1, dim + 1, dtype=np.float32))
    return rows


def built(rows: Vectors, device: wn.Device, options: argparse.Namespace) -> wn.IvfIndex:
    index = wn.IvfIndex(rows.shape[1], n_list=options.lists, kmeans_iters=options.iterations, device=device)
    index.build(rows)
    index.search(rows[0], K)  # By then the GPU has finished.
    return index


def built_by_faiss(rows: Vectors, options: argparse.Namespace) -> Any:
    import faiss

    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(rows.shape[1]), rows.shape[1], options.lists)
    index.cp.niter = options.iterations
    index.train(rows)
    index.add(rows)
    return index


def torch_iteration(rows: Vectors, centroids: Vectors) -> Callable[[], float]:
    import torch

    torch.set_float32_matmul_precision("highest")
    x, c = (
        torch.from_numpy(each.copy()).to("cuda" if torch.cuda.is_available() else "cpu")
        for each in (rows, centroids)
    )
    own = x.square().sum()

    def iteration() -> float:
        costs, labels = torch.addmm(c.square().sum(1), x, c.T, alpha=-2).min(1)
        counts = torch.bincount(labels, minlength=len(c)).clamp(min=1)
        torch.div(torch.zeros_like(c).index_add_(0, labels, x), counts[:, None], out=c)
        return (own + costs.sum()).item()

    return iteration


def lloyd(rows: Vectors, device: wn.Device, options: argparse.Namespace) -> list[str]:
    """Both have their rows in place, and start from the same centroids. This reaches into the engine."""
    with ExitStack() as held:
        store = held.enter_context(engine_for(device).new_store(rows.shape[1], rows.dtype))
        store.append([rows], len(rows))
        work = Lloyd(store, rows[: options.lists], held)
        inertia = work.assign().inertia
        calls: dict[str, Callable[[], Any]] = {OURS: lambda: (work.move(0), work.assign())}
        if importlib.util.find_spec("torch"):
            calls["PyTorch"] = torch_iteration(rows, rows[: options.lists])
            np.testing.assert_allclose(calls["PyTorch"](), inertia, rtol=1e-4)
        times = race(calls, options.seconds)
        for steps in (work.move_steps, work.assign_steps) if options.profile else ():
            print_steps(steps)
    return line("One Lloyd iteration over all rows", times, "PyTorch")


def line(what: str, times: dict[str, float], peer: str) -> list[str]:
    ours, theirs = times[OURS], times.get(peer, np.nan)
    return [what, f"{ours * 1e3:,.3f}", peer, f"{theirs * 1e3:,.3f}", f"{theirs / ours:.2f}"]


def sweep(
    searches: dict[str, Any], queries: Vectors, exact: wn.Neighbors, options: argparse.Namespace
) -> Curves:
    curves: Curves = {name: {} for name in searches}
    nprobes = sorted({options.nprobe, *(2**i for i in range(8) if 2**i < options.lists)})
    # One after the other, as faiss's idle threads go on spinning for a while.
    for name, search in searches.items():
        race({name: partial(search, queries, K, nprobe=1)}, options.seconds, 1)  # Until the clocks are up
        for nprobe in nprobes:
            call, start = partial(search, queries, K, nprobe=nprobe), time.perf_counter()
            (scores, ids), seconds = call(), time.perf_counter() - start
            same = ids[:, :, None] == exact.ids[:, None]
            if name == OURS:
                assert (scores[:, :, None] == exact.scores[:, None])[same].all(), (
                    "A hit's score is not exact."
                )
            if name == OURS or seconds < 1 or nprobe == options.nprobe:
                seconds = race({name: call}, options.seconds / 2)[name]
            curves[name][nprobe] = same.any(axis=2).mean(), len(queries) / seconds
    return curves


def print_curves(curves: Curves) -> None:
    print_table(
        ["nprobe", *(f"{name}, {what}" for name in curves for what in ("recall", "queries/s"))],
        [
            [str(n), *(cell for c in curves.values() for cell in (f"{c[n][0]:.3f}", f"{c[n][1]:,.0f}"))]
            for n in next(iter(curves.values()))
        ],
    )


def plot(curves: Curves, exact_rate: float | None, title: str, path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for name, curve in curves.items():
        axes.plot(*zip(*curve.values(), strict=True), marker="o", label=f"{name}, by nprobe")
        for nprobe, point in curve.items():
            axes.annotate(str(nprobe), point, xytext=(4, 4), textcoords="offset points", fontsize=8)
    if exact_rate:
        axes.plot(1, exact_rate, "k*", markersize=11, label=f"{EXACT}, exact")
    axes.set(xlabel=f"Recall@{K}", ylabel="Queries a second", yscale="log", title=title)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    figure.savefig(path, metadata={"Date": None})


def run(device: wn.Device, options: argparse.Namespace) -> None:
    rows, queries = clustered(options.rows, options.dim, 1), clustered(options.queries, options.dim, 3)
    flat, indexes = wn.FlatIndex(options.dim, device=device), {}
    flat.add(rows)
    exact = flat.search(queries, K)
    check(exact, brute_force(queries[:CHECKED_QUERIES], rows)["euclidean"], "euclidean")

    builds = {OURS: lambda: indexes.update({OURS: built(rows, device, options)})}
    searches = {OURS: lambda *arguments, nprobe: indexes[OURS].search(*arguments, nprobe=nprobe)}
    if importlib.util.find_spec("faiss"):
        from faiss import SearchParametersIVF

        builds[FAISS] = lambda: indexes.update({FAISS: built_by_faiss(rows, options)})
        searches[FAISS] = lambda *arguments, nprobe: indexes[FAISS].search(
            *arguments, params=SearchParametersIVF(nprobe=nprobe)
        )
    table = [line(f"Build, {options.iterations} iterations", race(builds, 0, turns=2), FAISS)]

    curves, index = sweep(searches, queries, exact, options), indexes[OURS]
    index.nprobe = options.nprobe
    times = {name: len(queries) / curve[options.nprobe][1] for name, curve in curves.items()}
    table.append(line(f"{len(queries):,} queries, nprobe {options.nprobe}", times, FAISS))
    for batch in (len(queries), 32, 1):
        calls = {
            OURS: partial(index.search, queries[:batch], K),
            EXACT: partial(flat.search, queries[:batch], K),
        }
        times = race(calls, options.seconds)
        table.append(line(f"{batch:,} at a time, nprobe {options.nprobe}", times, EXACT))
        if batch == len(queries):
            exact_rate = batch / times[EXACT]
        if options.profile:
            print_profile(index, queries[:batch], K)
    with copy.copy(index) as plain:
        plain.int8_screen = False
        calls = {OURS: partial(index.search, queries, K), "No int8": partial(plain.search, queries, K)}
        table.append(line(f"{len(queries):,} at a time", race(calls, options.seconds), "No int8"))
    table.append(lloyd(rows, device, options))

    title = f"{options.rows:,} x {options.dim}, {options.lists:,} lists, {device.info.name}"
    print(f"{title}, {device.info.driver}. All answers were right.")
    print_table(["", "Here, ms", "Peer", "Peer, ms", "Speed-up"], table)
    print_curves(curves)
    if options.plot:
        plot(curves, exact_rate, title, options.plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    defaults = {"rows": 10**6, "dim": 128, "lists": 1024, "nprobe": 32, "queries": 10_000, "iterations": 10}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--seconds", type=float, default=0.4, help="to spend on each contender and batch")
    parser.add_argument("--profile", action="store_true", help="print each dispatch's time on the GPU")
    parser.add_argument("--plot", metavar="FILE.svg", help="draw recall against speed; needs matplotlib")
    with wn.Device() as device:
        run(device, parser.parse_args())


if __name__ == "__main__":
    main()
