"""Clustering and array operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import clustering, ops
from ...engines.protocol import Data
from ..pointers import FLOAT, METRICS, array_at, chosen, ids_at
from .devices import devices, wait
from .matrices import Borrowed, fill


def kmeans(
    handle: Any, vectors: Any, k: int, iterations: int, seed: int, centroids: Any, labels: Any, inertia: Any
) -> None:
    with Borrowed(device := devices[handle]) as borrowed:
        rows: Any = borrowed.input("vectors", vectors)
        out = array_at("centroids", centroids, k, rows.shape[1], FLOAT)
        found = clustering.kmeans(rows, k, iterations=iterations, seed=seed, device=device)
    out[:] = found.centroids
    if (own := ids_at("labels", labels, len(found.labels))) is not None:
        own[:] = found.labels
    if inertia:
        inertia[0] = found.inertia


def _operate(
    operation: Callable[..., Data],
    handle: Any,
    inputs: dict[str, Any],
    output: tuple[str, Any],
    shape: Callable[..., tuple[int, int]],
    dtype: np.dtype[Any] = FLOAT,
    **options: Any,
) -> None:
    with Borrowed(device := devices[handle]) as borrowed:
        operands = [borrowed.input(*each) for each in inputs.items()]
        out = borrowed.output(*output, *shape(*operands), dtype)
        result = operation(*operands, device=device, **options)
        if not isinstance(result, np.ndarray):
            borrowed.enter_context(result)
        fill(out, result)
        wait(device)


def norms(handle: Any, vectors: Any, out: Any) -> None:
    _operate(ops.norms, handle, {"vectors": vectors}, ("norms", out), lambda x: (len(x), 1))


def pairwise_scores(handle: Any, queries: Any, vectors: Any, metric: int, out: Any) -> None:
    inputs, name = {"queries": queries, "vectors": vectors}, chosen("metric", metric, METRICS)
    _operate(ops.pairwise_scores, handle, inputs, ("scores", out), lambda q, x: (len(q), len(x)), metric=name)


def to_float16(handle: Any, values: Any, out: Any) -> None:
    _operate(
        ops.to_float16, handle, {"values": values}, ("halves", out), lambda x: x.shape, np.dtype(np.float16)
    )


def to_float32(handle: Any, halves: Any, out: Any) -> None:
    _operate(ops.to_float32, handle, {"halves": halves}, ("values", out), lambda x: x.shape)
