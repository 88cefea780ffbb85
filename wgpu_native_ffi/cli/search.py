"""Find the nearest rows for each query, in a saved index or in a file of vectors."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import wgpu_native_ffi as wn

from .._util.labels import ColumnNames, require_same_columns
from ..compute.metrics import METRICS_BY_NAME, Metric
from ..readers.layout import FileRows, Layout
from ..search.index import Index
from ..search.rows.where import attribute_names, parse_where
from ..search.vectors import StreamedRows, as_scorable_matrix
from . import attributes, inputs, options
from .options import HAMMING
from .output import print_rows, progress_bar

MAX_EXACT_INTEGER = 2**53  # A float64 holds every whole number below this exactly.
HIT_COLUMNS = ("query", "rank", "id", "score")


class _Results(NamedTuple):
    """What a search has found."""

    neighbors: wn.Neighbors
    row_ids: NDArray[Any]  # The id of every row, for use with --truth.
    shown: dict[str, NDArray[Any]]  # The attributes that --show selects, each in the shape of the hits.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "vectors",
        metavar="BASE",
        help=f"the rows to search: an index from `build`, or a file of vectors ({inputs.VECTOR_FORMATS})",
    )
    parser.add_argument("queries", metavar="QUERIES", help="the file of query vectors")
    options.add_k(parser)
    options.add_metric(
        parser, default=None, allow_hamming=True, default_help="a saved index's own, or else euclidean"
    )
    options.add_format(parser)
    parser.add_argument(
        "--nprobe",
        metavar="N",
        type=options.positive_integer,
        help="search N lists for each query (needs a saved IVF or quantized index; default: its own setting)",
    )
    parser.add_argument(
        "--rescore",
        metavar="N",
        type=options.non_negative_integer,
        help="compute exact scores for the best N x k candidates, or with 0 report estimated scores (needs a "
        "saved quantized index; default: its own setting)",
    )
    parser.add_argument(
        "--truth",
        metavar="FILE",
        help="print the recall on stderr, measured against this file, which has the row numbers of each "
        "query's true neighbours, best first",
    )
    parser.add_argument(
        "--where",
        metavar="JSON",
        type=_parse_where,
        help="""search only the rows whose attributes match this filter, such as '{"year": 2020}'""",
    )
    parser.add_argument(
        "--show",
        metavar="NAME",
        action="append",
        default=[],
        help="also print this attribute of each hit, or with '*' all those of a saved index (can be "
        "repeated)",
    )
    options.add_device(parser)
    inputs.add_reading_options(parser, "BASE")
    inputs.add_column_options(parser, "query-", "QUERIES")
    parser.epilog = (
        "Prints a line for each hit, with its query, rank, id and score, and any attributes. Ranks "
        "start at 1. Queries and rows without ids are numbered from 0."
    )


def _parse_where(text: str) -> Any:
    try:
        where = json.loads(text)
        parse_where(where)  # This raises if the JSON is not a valid filter.
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r:.80} is not a filter in JSON: {error}") from None
    return where


def run(args: argparse.Namespace) -> int:
    # An ann-benchmarks file has several arrays, and its queries are the one named "test".
    queries = inputs.read_file(args.queries, args, prefix="query-", layout=Layout(default_column="test"))
    true_rows = None if args.truth is None else _read_truth(args, len(queries.values))

    if inputs.is_saved_index(args.vectors):
        neighbors, row_ids, shown = _search_saved_index(args, queries)
    else:
        neighbors, row_ids, shown = _search_vector_file(args, queries)

    true_ids = None
    if true_rows is not None and true_rows.size > 0:
        if true_rows.min() < 0 or true_rows.max() >= len(row_ids):
            raise wn.InputError(f"{args.truth} names rows outside 0 to {len(row_ids) - 1:,}.")
        true_ids = row_ids[true_rows]

    column_names = [*HIT_COLUMNS, *attributes.label_columns(list(shown), reserved=HIT_COLUMNS)]
    print_rows(args.format, column_names, _list_hits(queries, neighbors, shown))
    if true_ids is not None:
        recall = _measure_recall(neighbors.ids, true_ids)
        sys.stdout.flush()  # The recall on stderr must come after the hits.
        print(f"recall@{args.k}: {recall:.4f}", file=sys.stderr)
    return 0


def _list_hits(
    queries: FileRows, neighbors: wn.Neighbors, shown: dict[str, NDArray[Any]]
) -> Iterator[tuple[Any, ...]]:
    """Yield the query's id, the rank, the row's id, the score and the ``shown`` attributes of every hit."""
    query_ids = queries.ids or range(len(neighbors.ids))
    for position, query_id in enumerate(query_ids):
        shown_values = [column[position].tolist() for column in shown.values()]
        hits = zip(neighbors.ids[position].tolist(), neighbors.scores[position], *shown_values, strict=True)
        for rank, hit in enumerate(hits, start=1):
            yield query_id, rank, *hit


def _measure_recall(hit_ids: NDArray[Any], true_ids: NDArray[Any]) -> float:
    """Return the share of the true neighbours that are among the hits. Both arrays have a row per query."""
    matches = 0
    for hits, true_neighbors in zip(hit_ids, true_ids, strict=True):
        matches += len(set(hits.tolist()) & set(true_neighbors.tolist()))
    return matches / true_ids.size


def _read_truth(args: argparse.Namespace, query_count: int) -> NDArray[np.int64]:
    """Read ``--truth``, and return the row numbers of each query's k true neighbours."""
    layout = Layout(header=False, id_column=False, default_column="neighbors")
    rows = inputs.read_file(args.truth, args, prefix=None, layout=layout).values
    if len(rows) != query_count or rows.shape[1] < args.k:
        raise wn.InputError(
            f"{args.truth} must have at least {args.k:,} row numbers for each of {query_count:,} queries, "
            f"but it has shape {rows.shape}."
        )

    rows = rows[:, : args.k]
    is_numeric = rows.dtype.kind in "iuf"
    if not is_numeric or not (np.abs(rows) < MAX_EXACT_INTEGER).all() or (rows % 1).any():
        raise wn.InputError(f"{args.truth} must hold whole numbers.")
    return rows.astype(np.int64)


def _column_names(rows: FileRows) -> ColumnNames:
    return tuple(rows.columns) if rows.columns else None


def _require_valid_queries(args: argparse.Namespace, queries: FileRows, dim: int, metric: str) -> None:
    """Check the queries before a search does, so that an error names their file."""
    with inputs.locate_errors_in(args.queries, queries):
        as_scorable_matrix("queries", queries.values, dim, Metric.from_name(metric))


def _search_vector_file(args: argparse.Namespace, queries: FileRows) -> _Results:
    """Search a file of vectors exactly."""
    if args.nprobe:
        raise wn.InputError(f"--nprobe needs a saved IVF index, and {args.vectors} is a file of vectors.")
    if args.rescore is not None:
        raise wn.InputError(
            f"--rescore needs a saved quantized index, and {args.vectors} is a file of vectors."
        )
    if attributes.ALL_ATTRIBUTES in args.show:
        raise wn.InputError(
            f"--show '*' needs a saved index, and {args.vectors} is a file of vectors. Name its columns."
        )

    base = inputs.read_base(args, [*attribute_names(parse_where(args.where)), *args.show])
    # An index filters by the attributes and looks them up. Its vectors are placeholders.
    with wn.FlatIndex(1, device="cpu") as index:
        with inputs.locate_errors_in(args.vectors, base):
            if args.where or args.show:
                index.add(np.zeros((len(base.values), 1), np.float32), attributes=base.attributes)
            where = attributes.convert_datetimes(args.where, index.attribute_types)
            selected_rows = index.select(where) if where else None
            shown_names = attributes.choose_shown(args.show, index.attribute_types)
        scores, row_numbers = _search_rows(args, queries, base, selected_rows)
        shown = _look_up(index, row_numbers, shown_names)

    if base.ids is None:
        # The ids are the row numbers. A file may have very many, so they are listed only if they are needed.
        row_ids = np.arange(len(base.values) if args.truth else 0)
        return _Results(wn.Neighbors(scores, row_numbers), row_ids, shown)
    named_ids = np.array(base.ids, object)
    return _Results(wn.Neighbors(scores, named_ids[row_numbers]), named_ids, shown)


def _look_up(index: Index, ids: NDArray[Any], names: list[str]) -> dict[str, NDArray[Any]]:
    """Return the attributes of the hits that have these ``names``, in that order."""
    return index.get_attributes(ids, columns=names) if names else {}


def _search_rows(
    args: argparse.Namespace, queries: FileRows, base: FileRows, selected_rows: NDArray[Any] | None
) -> wn.Neighbors:
    """Search the base's ``selected_rows``, or all of its rows. The hits' ids are row numbers in the base."""
    metric = inputs.choose_metric(args, base)
    require_same_columns(args.queries, _column_names(queries), _column_names(base))
    if metric == HAMMING:
        scores, row_numbers = _search_bits(args, queries, base, selected_rows)
    else:
        scores, row_numbers = _search_floats(args, queries, base, selected_rows, metric)
    if selected_rows is not None:  # The search has numbered only the selected rows.
        row_numbers = selected_rows[row_numbers]
    return wn.Neighbors(scores, row_numbers)


def _search_floats(
    args: argparse.Namespace,
    queries: FileRows,
    base: FileRows,
    selected_rows: NDArray[Any] | None,
    metric: str,
) -> wn.Neighbors:
    """Search the base's ``selected_rows``, or all of its rows, a block at a time."""
    _require_valid_queries(args, queries, base.values.shape[1], metric)
    with inputs.locate_errors_in(args.vectors, base, selected_rows), progress_bar("Searching") as progress:
        vectors = base.values if selected_rows is None else _stream_rows(base.values, selected_rows)
        return wn.knn(queries.values, vectors, args.k, metric=metric, device=args.device, progress=progress)


def _stream_rows(values: NDArray[Any], row_numbers: NDArray[Any]) -> Any:
    """Return ``values[row_numbers]`` in a form that is read a block at a time, and never copied whole."""

    def read_block(positions: Any) -> Any:
        return values[row_numbers[positions]]

    return StreamedRows(read_block, range(len(row_numbers)), values.shape[1], values.dtype)


def _search_bits(
    args: argparse.Namespace, queries: FileRows, base: FileRows, selected_rows: NDArray[Any] | None
) -> wn.Neighbors:
    """Search the base's ``selected_rows``, or all of its rows, by Hamming distance in a temporary index."""
    with inputs.locate_errors_in(args.vectors, base, selected_rows):
        packed = options.as_packed_bits(base.values if selected_rows is None else base.values[selected_rows])
    with wn.BinaryIndex(8 * packed.shape[1], device=args.device) as index:
        with inputs.locate_errors_in(args.vectors, base, selected_rows):
            index.add(packed)
        return _search_binary_index(args, queries, index, where=None)


def _search_binary_index(
    args: argparse.Namespace, queries: FileRows, index: wn.BinaryIndex, where: Any
) -> wn.Neighbors:
    with inputs.locate_errors_in(args.queries, queries), progress_bar("Searching") as progress:
        return index.search(options.as_packed_bits(queries.values), args.k, where=where, progress=progress)


def _search_saved_index(args: argparse.Namespace, queries: FileRows) -> _Results:
    """Load an index and search it."""
    if args.ids or args.id_column or args.id_from or args.column or args.skip:
        raise wn.InputError(f"{args.vectors} is a saved index, which has its own ids and no columns.")

    with _open_index(args) as index:
        _apply_index_options(args, index)
        require_same_columns(args.queries, _column_names(queries), index._table.ids.column_names)
        where = attributes.convert_datetimes(args.where, index.attribute_types)
        shown_names = attributes.choose_shown(args.show, index.attribute_types)
        if isinstance(index, wn.BinaryIndex):
            neighbors = _search_binary_index(args, queries, index, where)
        else:
            _require_valid_queries(args, queries, index.dim, index.metric)
            with progress_bar("Searching") as progress:
                neighbors = index.search(queries.values, args.k, where=where, progress=progress)
        return _Results(neighbors, index.ids, _look_up(index, neighbors.ids, shown_names))


def _open_index(args: argparse.Namespace) -> Any:
    """Load a saved index, or open the folder of a persisted one for reading."""
    if os.path.isdir(args.vectors):
        return wn.open_index(args.vectors, read_only=True, device=args.device)
    with progress_bar("Loading") as progress:
        return wn.load_index(args.vectors, device=args.device, progress=progress, mmap=True)


def _apply_index_options(args: argparse.Namespace, index: Index) -> None:
    """Check ``--metric`` against a loaded index, and set its ``--nprobe`` and ``--rescore``."""
    # The names are looked up because a metric can have two, such as l2 and euclidean. "hamming" gives None,
    # and so matches only itself.
    if args.metric and METRICS_BY_NAME.get(args.metric) is not METRICS_BY_NAME.get(index.metric):
        raise wn.InputError(f"{args.vectors} was built for {index.metric}, not {args.metric}.")
    if args.nprobe:
        if not isinstance(index, wn.IvfIndex | wn.QuantizedIndex):
            raise wn.InputError(f"--nprobe needs an IVF index, and {args.vectors} is a {index.KIND} one.")
        index.nprobe = args.nprobe
    if args.rescore is not None:
        if not isinstance(index, wn.QuantizedIndex):
            raise wn.InputError(f"--rescore needs a quantized index, and {args.vectors} is not one.")
        index.rescore = args.rescore
