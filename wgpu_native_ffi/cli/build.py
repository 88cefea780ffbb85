"""Make an index file from a file of vectors."""

from __future__ import annotations

import argparse
import os

import wgpu_native_ffi as wn

from .._util.files import ZIP_START
from .._util.labels import with_names
from ..readers.formats import blaming
from ..readers.id_files import require_distinct_ids
from ..search.index import Index
from ..search.inverted import InvertedIndex
from . import inputs
from . import options as shared
from .output import bar


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", metavar="VECTORS", help=inputs.VECTOR_FILES)
    parser.add_argument("index", metavar="INDEX", help="the file to write")
    shared.add_metric(parser, None, shared.HAMMING)
    parser.add_argument(
        "--dtype", choices=["float32", "float16"], default="float32", help="of the stored rows"
    )
    parser.add_argument("--ivf", action="store_true", help="for approximate search; the next three imply it")
    parser.add_argument("--n-list", type=shared.positive, help="default: the square root of the row count")
    probing = parser.add_mutually_exclusive_group()
    probing.add_argument("--nprobe", type=shared.positive, help="default: a sixteenth of the lists")
    probing.add_argument(
        "--recall", type=_share, help="choose the least nprobe, and rescore, for this recall@10"
    )
    parser.add_argument("--bits", type=int, choices=[1, 2, 4], help="a dimension, for a quantized index")
    kept = parser.add_mutually_exclusive_group()
    kept.add_argument(
        "--rescore",
        type=shared.natural,
        metavar="N",
        help="compute exact scores for the best N x k candidates (needs --bits; default: as many as needed)",
    )
    kept.add_argument("--no-originals", action="store_true", help="with --bits: keep only the codes")
    parser.add_argument(
        "--attributes", metavar="NAME", action="append", help="a column to keep for --where; repeat it"
    )
    shared.add_training(parser)
    shared.add_input(parser)


def _share(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and at most 1")
    return float(text)


def run(options: argparse.Namespace) -> int:
    _check_options(options)
    vectors = inputs.vectors(options, options.attributes)
    options.metric = inputs.metric(options, vectors)
    with blaming(options.ids or options.vectors):
        require_distinct_ids(vectors)
    inputs.require_writable(options.index, ZIP_START, options)
    with blaming(options.vectors):
        values = shared.as_bytes(vectors.values) if options.metric == shared.HAMMING else vectors.values
    with _empty_index(options, values.shape[1]) as index:
        details = index.KIND
        with blaming(options.vectors), bar("Building") as progress:
            (index.build if isinstance(index, InvertedIndex) else index.add)(
                with_names(values, vectors.columns),
                vectors.ids,
                attributes=vectors.attributes,
                progress=progress,
            )
            if isinstance(index, wn.IvfIndex | wn.QuantizedIndex):
                recall = f", recall {index.tune(options.recall).recall:.3f}" if options.recall else ""
                own = ""
                if isinstance(index, wn.QuantizedIndex):
                    rescore = "as needed" if index.rescore is None else f"{index.rescore:,}"
                    own = f", {index.bits}-bit codes, rescore {rescore}"
                details = f"{index.n_list:,} lists, nprobe {index.nprobe:,}{own}{recall}"
        with bar("Saving") as progress:
            index.save(options.index, progress=progress)
        print(f"{len(index):,} rows of {index.dim:,}, {index.metric}, {details}")
    return 0


def _has_lists(options: argparse.Namespace) -> bool:
    return bool(options.ivf or options.n_list or options.nprobe or options.recall or options.bits)


def _check_options(options: argparse.Namespace) -> None:
    is_for_codes = options.rescore is not None or options.no_originals
    if is_for_codes and not options.bits:
        raise wn.InputError("--rescore and --no-originals are for a quantized index. Add --bits.")
    if is_for_codes and options.recall:
        raise wn.InputError(
            "--recall chooses rescore, and needs the originals. Leave out --rescore and --no-originals."
        )
    if options.metric == shared.HAMMING and (_has_lists(options) or options.dtype != "float32"):
        raise wn.InputError(
            f"--metric {shared.HAMMING} makes an exact index of bits, with no lists, --bits or --dtype."
        )


def _empty_index(options: argparse.Namespace, dim: int) -> Index:
    if options.metric == shared.HAMMING:
        return wn.BinaryIndex(8 * dim, device=options.device)
    chosen = {"metric": options.metric, "dtype": options.dtype, "device": options.device}
    if not _has_lists(options):
        return wn.FlatIndex(dim, **chosen)
    chosen |= {
        "n_list": options.n_list,
        "nprobe": options.nprobe,
        "kmeans_iters": options.iterations,
        "seed": options.seed,
    }
    if not options.bits:
        return wn.IvfIndex(dim, **chosen)
    # The originals wait beside the index's file, as they may not fit the host's memory.
    chosen["originals"] = None if options.no_originals else os.path.dirname(os.path.abspath(options.index))
    return wn.QuantizedIndex(dim, bits=options.bits, rescore=options.rescore, **chosen)
