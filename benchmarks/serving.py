"""Searching as a server does: python benchmarks/serving.py [EMBEDDINGS.npy]

Threads, changing shapes, live updates, and a GPU that has other work. The metric is cosine, and the file's
first rows are the queries. Without a file the rows are Gaussian. Every answer is compared, bit for bit, with
that of a large batch, and one such batch is checked against a float64 brute force.
"""

from __future__ import annotations

import argparse
import gc
import importlib.util
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from common import gaussian, print_table
from search import CHECKED_QUERIES, Search, TorchPeer, Vectors, brute_force, check

import wgpu_native_ffi as wn

K, MAX_SHAPE, QUERIES, UPDATES = 10, 32, 10_000, 1000
TURNS = 21  # Between random and repeated shapes
HAS_TORCH = bool(importlib.util.find_spec("torch"))
NOTHING = "@compute @workgroup_size(1) fn main() {}"

Index = wn.FlatIndex | wn.IvfIndex


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def percentiles(seconds: Sequence[float]) -> list[str]:
    return [f"{1e3 * each:.3f}" for each in np.percentile(seconds, [50, 99, 100])]


def require_same(found: wn.Neighbors, scores: Any, ids: Any) -> None:
    if not (np.array_equal(found.scores, scores) and np.array_equal(found.ids, ids)):
        raise AssertionError(f"A wrong answer: {found}, not {scores, ids}")


def serve(search: Search, queries: Vectors, threads: int, seconds: float) -> tuple[float, list[Any]]:
    """Each thread asks one query after another. Returns the rate, and each call's query, time and answer."""
    barrier = threading.Barrier(threads, lambda: times.append(time.perf_counter()))
    times: list[float] = []

    def client(number: int) -> list[Any]:
        barrier.wait()
        calls, end = [], times[0] + seconds
        while not calls or time.perf_counter() < end:
            calls.append((number, *timed(search, queries[number : number + 1], K)))
            number = (number + threads) % len(queries)
        times.append(time.perf_counter())
        return calls

    with ThreadPoolExecutor(threads) as pool:
        calls = [call for calls in pool.map(client, range(threads)) for call in calls]
    return len(calls) / (max(times) - times[0]), calls


def concurrent(indexes: dict[str, Any], queries: Vectors, seconds: float) -> None:
    table = []
    for name, index in indexes.items():
        is_ours, rates = not isinstance(index, TorchPeer), []
        search = index.search if is_ours else index
        expected = search(queries, K) if is_ours else search(queries[:1], K)
        for threads in (1, 4, 16, 64):
            rate, calls = serve(search, queries, threads, seconds)
            for number, _, found in calls if is_ours else ():
                require_same(found, *(each[number : number + 1] for each in expected))
            rates.append(rate)
            figures = f"{rates[-1]:,.0f}", f"{rates[-1] / rates[0]:.2f}"
            table.append([name, str(threads), *figures, *percentiles([call[1] for call in calls])])
    print_table(
        ["Index", "Threads", "Queries a second", "Over one thread's", "Median", "99%", "Worst"], table
    )


def changing_shapes(name: str, index: Index, queries: Vectors, calls: int) -> list[list[str]]:
    """Call it before any search."""
    warming, _ = timed(index.warm_up)
    random, times, answers = np.random.default_rng(0), {"Random": [], "Repeated": []}, []
    for turn in range(calls):
        is_random = turn * TURNS // calls % 2 == 0
        size, k = random.integers(1, MAX_SHAPE + 1, 2).tolist() if is_random else (MAX_SHAPE, K)
        some = slice(first := int(random.integers(len(queries) - size)), first + size)
        seconds, found = timed(index.search, queries[some], k)
        times["Random" if is_random else "Repeated"].append(seconds)
        answers.append((some, k, found))
    for k in {k for _, k, _ in answers}:
        asked, hits = zip(*((queries[some], found) for some, own, found in answers if own == k), strict=True)
        require_same(index.search(np.concatenate(asked), k), *map(np.concatenate, zip(*hits, strict=True)))
    ratio = np.median(times["Repeated"]) / np.median(times["Random"])
    return [
        [name, f"Random batch size and k up to {MAX_SHAPE}", *percentiles(times["Random"]), f"{ratio:.2f}"],
        [name, f"A repeated {MAX_SHAPE}", *percentiles(times["Repeated"]), ""],
        [name, "warm_up", f"{1e3 * warming:,.0f}", "", "", ""],
    ]


def live_updates(name: str, index: Index, rows: Vectors) -> list[list[str]]:
    """Each new row is the next query. Removing the rows again goes through the same states."""

    def add_and_search(row: Vectors) -> tuple[Any, wn.Neighbors]:
        return index.add(row), index.search(row, K)

    def search_and_remove(row: Vectors, ids: Any) -> wn.Neighbors:
        found = index.search(row, K)
        index.remove(ids)
        return found

    alone = [timed(index.search, row, K)[0] for row in rows]
    adding, added = zip(*(timed(add_and_search, row) for row in rows), strict=True)
    removing = []
    for row, (ids, found) in reversed([*zip(rows, added, strict=True)]):
        seconds, again = timed(search_and_remove, row, ids)
        removing.append(seconds)
        require_same(again, *found)
        own = (
            found.scores[found.ids == ids] if ids in found.ids else found.scores
        )  # It may have k duplicates.
        np.testing.assert_allclose(own, 1, rtol=1e-5)
    alone += [timed(index.search, row, K)[0] for row in rows]
    patterns = {"Add a row and search": adding, "Remove a row and search": removing, "Search alone": alone}
    return [
        [name, pattern, *percentiles(times), f"{np.median(alone) / np.median(times):.2f}"]
        for pattern, times in patterns.items()
    ]


def alternating(device: wn.Device, count: int, calls: int) -> None:
    """The GPU changes from Vulkan's context to CUDA's and back for each call. Both sides pay for that."""
    rows, queries = gaussian(count, 128, 0), gaussian(calls, 128, 1)
    with wn.FlatIndex(128, metric="dot", device=device) as index:
        index.add(rows)
        peer, expected = TorchPeer(rows), index.search(queries, K)
        check(expected, brute_force(queries[:CHECKED_QUERIES], rows)["dot"], "dot")
        steps, out = device.sequence(), device.zeros(K)
        steps.add(device.kernel(NOTHING), groups=1)
        contenders = {
            "Here": partial(index.search, k=K),
            "An empty kernel": lambda _: steps.run_and_read(out),
        }
        times: dict[str, list[float]] = {name: [] for name in (*contenders, "PyTorch float32")}
        for name, call in contenders.items():
            for number, query in enumerate(queries[:, None]):
                seconds, found = timed(call, query)
                times[name].append(seconds)
                times["PyTorch float32"].append(timed(peer, query, K)[0])
                if name == "Here":
                    require_same(found, *(each[number : number + 1] for each in expected))
    peer_time = np.median(times["PyTorch float32"])
    table = [[name, *percentiles(each), f"{peer_time / np.median(each):.2f}"] for name, each in times.items()]
    print_table([f"In turn with PyTorch, {count:,} x 128", "Median", "99%", "Worst", "Speed-up"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", nargs="?", metavar="EMBEDDINGS.npy")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=1, help="for each count of threads")
    parser.add_argument("--calls", type=int, default=2000, help="for each of the other patterns")
    options = parser.parse_args()
    gc.disable()  # With PyTorch loaded, a full collection takes 0.2 s, in whichever call it interrupts.
    held_out = min(QUERIES, options.rows)
    size = options.rows + held_out
    data = np.load(options.embeddings)[:size] if options.embeddings else gaussian(size, 384, 0)
    queries, rows = data[:held_out], data[held_out:]

    with wn.Device(vram_budget=8 * rows.nbytes + 2**32) as device:
        print(f"{rows.shape[0]:,} x {rows.shape[1]}, k = {K}, in ms: {device.info}, {device.info.driver}")
        kinds = {"Flat": wn.FlatIndex, "IVF": wn.IvfIndex}
        indexes = {name: kind(rows.shape[1], metric="cosine", device=device) for name, kind in kinds.items()}
        indexes["Flat"].add(rows)
        indexes["IVF"].build(rows)
        table = [row for each in indexes.items() for row in changing_shapes(*each, queries, options.calls)]
        truth = brute_force(queries[:CHECKED_QUERIES], rows)["cosine"]
        check(indexes["Flat"].search(queries, K), truth, "cosine")
        scores, ids = (each[:CHECKED_QUERIES] for each in indexes["IVF"].search(queries, K))
        np.testing.assert_allclose(scores, np.take_along_axis(truth, ids, 1), rtol=1e-5, atol=1e-7)

        concurrent(
            indexes | ({"PyTorch float32": TorchPeer(rows)} if HAS_TORCH else {}), queries, options.seconds
        )
        updates = queries[: min(options.calls, UPDATES)]
        table += [row for each in indexes.items() for row in live_updates(*each, updates)]
        print_table(["Index", "Pattern", "Median", "99%", "Worst", "Speed-up over the plain one"], table)
        if HAS_TORCH:
            alternating(device, options.rows, options.calls)
    print("All answers were right.")


if __name__ == "__main__":
    main()
