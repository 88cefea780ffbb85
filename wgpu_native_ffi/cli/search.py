"""Find each query's best rows in a file of vectors, or in a saved index."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpu_native_ffi as wn

from .._util.labels import Names, require_same_columns
from ..compute.metrics import NAMES, Metric
from ..readers.formats import blaming
from ..readers.layout import FileRows
from ..search.files.loading import is_index
from ..search.rows.where import attribute_names, parsed
from ..search.vectors import StreamedRows, checked_vectors
from . import inputs
from . import options as shared
from .output import bar, write


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", metavar="BASE", help=f"a saved index; or {inputs.VECTOR_FILES}")
    parser.add_argument("queries", metavar="QUERIES", help="a file of vectors")
    shared.add_k(parser)
    shared.add_metric(parser, None, shared.HAMMING)
    shared.add_format(parser)
    parser.add_argument("--nprobe", type=shared.positive, help="for a saved IVF or quantized index")
    parser.add_argument(
        "--rescore", type=shared.natural, help="for a saved quantized index; 0 gives estimates"
    )
    parser.add_argument(
        "--truth", metavar="FILE", help="each query's right rows, by number, best first: prints the recall"
    )
    parser.add_argument(
        "--where", metavar="JSON", type=_where, help='only rows that match, such as {"year": 2020}'
    )
    shared.add_input(parser)
    inputs.add_columns(parser, "query-", " of the queries")
    parser.epilog = "Prints query, rank, id and score. Queries and rows without ids count from 0."


def _where(text: str) -> Any:
    try:
        parsed(where := json.loads(text))
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r:.80} is not a filter in JSON: {error}") from None
    return where


def run(options: argparse.Namespace) -> int:
    queries = inputs.read(options.queries, options, "query-", usual="test")
    truth = None if options.truth is None else _truth(options, len(queries.values))
    found, ids = (_in_index if is_index(options.vectors) else _in_vectors)(options, queries)
    if truth is not None and truth.size and not 0 <= truth.min() <= truth.max() < len(ids):
        raise wn.InputError(f"{options.truth} names rows outside 0 to {len(ids) - 1:,}.")
    hits = (
        (query, rank, hit, score)
        for query, scores, own in zip(queries.ids or range(len(found.ids)), *found, strict=True)
        for rank, (hit, score) in enumerate(zip(own.tolist(), scores, strict=True), 1)
    )
    write(options.format, ("query", "rank", "id", "score"), hits)
    if truth is not None and truth.size:
        right = sum(len({*a.tolist()} & {*b.tolist()}) for a, b in zip(found.ids, ids[truth], strict=True))
        sys.stdout.flush()
        print(f"recall@{options.k}: {right / truth.size:.4f}", file=sys.stderr)
    return 0


def _names(found: FileRows) -> Names:
    return tuple(found.columns) if found.columns else None


def _check_queries(options: argparse.Namespace, queries: FileRows, dim: int, metric: str) -> None:
    with blaming(options.queries):
        checked_vectors("queries", queries.values, dim, Metric.named(metric))


def _in_vectors(options: argparse.Namespace, queries: FileRows) -> tuple[wn.Neighbors, NDArray[Any]]:
    """The hits, and every row's id."""
    if options.nprobe:
        raise wn.InputError(f"--nprobe needs a saved IVF index, and {options.vectors} is a file of vectors.")
    if options.rescore is not None:
        raise wn.InputError(
            f"--rescore needs a saved quantized index, and {options.vectors} is a file of vectors."
        )
    base = inputs.vectors(options, attribute_names(parsed(options.where)))
    metric = inputs.metric(options, base)
    rows = _matching_rows(options, base)
    require_same_columns(options.queries, _names(queries), _names(base))
    if metric == shared.HAMMING:
        with blaming(options.vectors):
            packed = shared.as_bytes(base.values if rows is None else base.values[rows])
        with wn.BinaryIndex(8 * packed.shape[1], device=options.device) as index:
            with blaming(options.vectors):
                index.add(packed)
            found = _in_bits(options, queries, index, None)
    else:
        _check_queries(options, queries, base.values.shape[1], metric)
        with blaming(options.vectors), bar("Searching") as progress:
            found = wn.knn(
                queries.values,
                base.values if rows is None else _some(base.values, rows),
                options.k,
                metric=metric,
                device=options.device,
                progress=progress,
            )
    found = found if rows is None else wn.Neighbors(found.scores, rows[found.ids])
    if base.ids is None:
        return found, np.arange(len(base.values) if options.truth else 0)
    ids = np.array(base.ids, object)
    return wn.Neighbors(found.scores, ids[found.ids]), ids


def _matching_rows(options: argparse.Namespace, base: FileRows) -> NDArray[Any] | None:
    if not options.where:
        return None
    with wn.FlatIndex(1, device="cpu") as index, blaming(options.vectors):  # It holds only the attributes.
        index.add(np.zeros((len(base.values), 1), np.float32), attributes=base.attributes)
        return index.select(options.where)


def _some(values: NDArray[Any], rows: NDArray[Any]) -> Any:
    return StreamedRows(lambda part: values[rows[part]], range(len(rows)), values.shape[1], values.dtype)


def _in_bits(
    options: argparse.Namespace, queries: FileRows, index: wn.BinaryIndex, where: Any
) -> wn.Neighbors:
    with blaming(options.queries), bar("Searching") as progress:
        return index.search(shared.as_bytes(queries.values), options.k, where=where, progress=progress)


def _in_index(options: argparse.Namespace, queries: FileRows) -> tuple[wn.Neighbors, NDArray[Any]]:
    if options.ids or options.id_column or options.id_from or options.column or options.skip:
        raise wn.InputError(f"{options.vectors} is a saved index, which has its own ids and no columns.")
    with bar("Loading") as progress:
        index = wn.load_index(options.vectors, device=options.device, progress=progress, mmap=True)
    with index:
        if options.metric and NAMES.get(options.metric) is not NAMES.get(index.metric):
            raise wn.InputError(f"{options.vectors} was built for {index.metric}, not {options.metric}.")
        if options.nprobe:
            if not isinstance(index, wn.IvfIndex | wn.QuantizedIndex):
                raise wn.InputError(
                    f"--nprobe needs an IVF index, and {options.vectors} is a {index.KIND} one."
                )
            index.nprobe = options.nprobe
        if options.rescore is not None:
            if not isinstance(index, wn.QuantizedIndex):
                raise wn.InputError(f"--rescore needs a quantized index, and {options.vectors} is not one.")
            index.rescore = options.rescore
        require_same_columns(options.queries, _names(queries), index._table.ids.column_names)
        if isinstance(index, wn.BinaryIndex):
            return _in_bits(options, queries, index, options.where), index.ids
        _check_queries(options, queries, index.dim, index.metric)
        with bar("Searching") as progress:
            return index.search(queries.values, options.k, where=options.where, progress=progress), index.ids


def _truth(options: argparse.Namespace, count: int) -> NDArray[np.int64]:
    rows = inputs.read(options.truth, options, None, header=False, id_column=False, usual="neighbors").values
    if len(rows) != count or rows.shape[1] < options.k:
        raise wn.InputError(
            f"{options.truth} must have at least {options.k:,} rows' numbers for each of {count:,} queries, "
            f"not shape {rows.shape}."
        )
    rows = rows[:, : options.k]
    if rows.dtype.kind not in "iuf" or not (np.abs(rows) < 2**53).all() or (rows % 1).any():
        raise wn.InputError(f"{options.truth} must hold whole numbers.")
    return rows.astype(np.int64)
