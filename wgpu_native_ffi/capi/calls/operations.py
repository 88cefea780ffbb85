"""The array operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import compute
from ...compute.engine import Data
from ..pointers import FLOAT, METRICS, chosen
from .devices import devices, wait
from .matrices import Borrowed, fill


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
    _operate(compute.norms, handle, {"vectors": vectors}, ("norms", out), lambda x: (len(x), 1))


def pairwise_scores(handle: Any, queries: Any, vectors: Any, metric: int, out: Any) -> None:
    inputs, name = {"queries": queries, "vectors": vectors}, chosen("metric", metric, METRICS)
    _operate(
        compute.pairwise_scores, handle, inputs, ("scores", out), lambda q, x: (len(q), len(x)), metric=name
    )


def to_float16(handle: Any, values: Any, out: Any) -> None:
    _operate(
        compute.to_float16,
        handle,
        {"values": values},
        ("halves", out),
        lambda x: x.shape,
        np.dtype(np.float16),
    )


def to_float32(handle: Any, halves: Any, out: Any) -> None:
    _operate(compute.to_float32, handle, {"halves": halves}, ("values", out), lambda x: x.shape)
