"""Build an index from a file of vectors, and save it."""

from __future__ import annotations

import argparse
import os

import wgpu_native_ffi as wn

from .._util.files import ZIP_MAGIC
from .._util.labels import with_column_names
from ..readers.id_files import require_distinct_ids
from ..readers.layout import prefix_errors_with
from ..search.index import Index
from ..search.inverted import InvertedIndex
from . import inputs, options
from .options import HAMMING
from .output import progress_bar


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", metavar="VECTORS", help=f"the file of vectors: {inputs.VECTOR_FORMATS}")
    parser.add_argument("index", metavar="INDEX", help="the index file to write")
    options.add_metric(parser, default=None, allow_hamming=True)
    parser.add_argument(
        "--dtype",
        metavar="TYPE",
        choices=["float32", "float16"],
        default="float32",
        help="store the rows as float32 or float16 (default: float32)",
    )
    parser.add_argument(
        "--attributes",
        metavar="NAME",
        action="append",
        help="store this column as an attribute, for `search --where` and `search --show` (can be repeated)",
    )
    _add_ivf_options(parser)
    _add_quantization_options(parser)
    options.add_device(parser)
    inputs.add_reading_options(parser, "VECTORS")


def _add_ivf_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "approximate search",
        "By default the index is flat, and its searches are exact. An IVF index groups the rows into lists "
        "by k-means, and searches only the lists nearest to a query.",
    )
    group.add_argument(
        "--ivf",
        action="store_true",
        help="build an IVF index (implied by the other options here, and by --bits)",
    )
    group.add_argument(
        "--n-list",
        metavar="N",
        type=options.positive_integer,
        help="group the rows into N lists (default: the square root of the row count)",
    )
    group.add_argument(
        "--lists-per-row",
        type=int,
        choices=(1, 2),
        help="put each row in this many lists; 2 makes large batches faster on a GPU (default: 1)",
    )
    nprobe_or_recall = group.add_mutually_exclusive_group()
    nprobe_or_recall.add_argument(
        "--nprobe",
        metavar="N",
        type=options.positive_integer,
        help="search N lists for each query (default: a sixteenth of the lists)",
    )
    nprobe_or_recall.add_argument(
        "--recall",
        metavar="FRACTION",
        type=_parse_recall,
        help="choose the smallest --nprobe, and with --bits also --rescore, that finds this fraction of each "
        "query's true 10 nearest rows, such as 0.95",
    )
    options.add_kmeans_options(group)


def _add_quantization_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "quantization",
        "A quantized index is an IVF index that estimates scores from short codes, and then computes exact "
        "scores for the best candidates from the original rows.",
    )
    group.add_argument(
        "--bits",
        metavar="N",
        type=int,
        choices=[1, 2, 4],
        help="build a quantized index with N bits for each dimension: 1, 2 or 4 (default: no quantization)",
    )
    rescore_or_not = group.add_mutually_exclusive_group()
    rescore_or_not.add_argument(
        "--rescore",
        metavar="N",
        type=options.non_negative_integer,
        help="compute exact scores for the best N x k candidates (needs --bits; default: as many as needed)",
    )
    rescore_or_not.add_argument(
        "--no-originals",
        action="store_true",
        help="store only the codes, so that searches report estimated scores (needs --bits)",
    )


def _parse_recall(text: str) -> float:
    is_decimal_number = text.replace(".", "", 1).isdecimal()
    if not is_decimal_number or not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and at most 1")
    return float(text)


def run(args: argparse.Namespace) -> int:
    _require_compatible_options(args)
    rows = inputs.read_base(args, args.attributes)
    args.metric = inputs.choose_metric(args, rows)
    with prefix_errors_with(args.ids or args.vectors):
        require_distinct_ids(rows)
    inputs.require_writable(args.index, ZIP_MAGIC, args)

    values = rows.values
    if args.metric == HAMMING:
        with prefix_errors_with(args.vectors):
            values = options.as_packed_bits(values)

    with _create_index(args, values.shape[1]) as index:
        add_rows = index.build if isinstance(index, InvertedIndex) else index.add
        with inputs.locate_errors_in(args.vectors, rows), progress_bar("Building") as progress:
            add_rows(
                with_column_names(values, rows.columns),
                rows.ids,
                attributes=rows.attributes,
                progress=progress,
            )
            measured_recall = None
            if args.recall and isinstance(index, wn.IvfIndex | wn.QuantizedIndex):
                measured_recall = index.tune(args.recall).recall

        with progress_bar("Saving") as progress:
            index.save(args.index, progress=progress)
        print(_describe_index(index, measured_recall))
    return 0


def _describe_index(index: Index, measured_recall: float | None) -> str:
    """Return the line that summarises a built index and its settings."""
    parts = [f"{len(index):,} rows of {index.dim:,}", index.metric]
    if isinstance(index, wn.IvfIndex | wn.QuantizedIndex):
        parts += [f"{index.n_list:,} lists", f"nprobe {index.nprobe:,}"]
    else:
        parts.append(index.KIND)
    if isinstance(index, wn.QuantizedIndex):
        rescore = "as needed" if index.rescore is None else f"{index.rescore:,}"
        parts += [f"{index.bits}-bit codes", f"rescore {rescore}"]
    if measured_recall is not None:
        parts.append(f"recall {measured_recall:.3f}")
    return ", ".join(parts)


def _has_lists(args: argparse.Namespace) -> bool:
    """Tell whether the options ask for an index with inverted lists: an IVF or a quantized one."""
    return bool(args.ivf or args.n_list or args.lists_per_row or args.nprobe or args.recall or args.bits)


def _require_compatible_options(args: argparse.Namespace) -> None:
    has_rescoring_option = args.rescore is not None or args.no_originals
    if has_rescoring_option and not args.bits:
        raise wn.InputError("--rescore and --no-originals are for a quantized index. Add --bits.")
    if has_rescoring_option and args.recall:
        raise wn.InputError(
            "--recall chooses rescore, and needs the originals. Leave out --rescore and --no-originals."
        )
    if args.lists_per_row and args.bits:
        raise wn.InputError("A quantized index has one list for each row. Leave out --lists-per-row.")
    if args.metric == HAMMING and (_has_lists(args) or args.dtype != "float32"):
        raise wn.InputError(
            f"--metric {HAMMING} makes an exact index of bits, with no lists, --bits or --dtype."
        )


def _create_index(args: argparse.Namespace, columns: int) -> Index:
    """Create an empty index of the kind that the options ask for, for rows of ``columns`` values."""
    if args.metric == HAMMING:
        return wn.BinaryIndex(8 * columns, device=args.device)  # Each value is a byte of packed bits.

    keywords = {"metric": args.metric, "dtype": args.dtype, "device": args.device}
    if not _has_lists(args):
        return wn.FlatIndex(columns, **keywords)

    keywords |= {
        "n_list": args.n_list,
        "nprobe": args.nprobe,
        "kmeans_iters": args.iterations,
        "seed": args.seed,
    }
    if not args.bits:
        return wn.IvfIndex(columns, lists_per_row=args.lists_per_row or 1, **keywords)

    # The original rows may not fit in memory, so they go to a temporary file in the index's folder.
    keywords["originals"] = None if args.no_originals else os.path.dirname(os.path.abspath(args.index))
    return wn.QuantizedIndex(columns, bits=args.bits, rescore=args.rescore, **keywords)
