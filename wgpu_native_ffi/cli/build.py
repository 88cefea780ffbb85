"""Make an index file from a file of vectors."""

from __future__ import annotations

import argparse

import wgpu_native_ffi as wn

from ..index.io.container import ZIP_START
from . import options as shared
from .output import bar
from .reading import blaming, require_distinct_ids


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", metavar="VECTORS", help=shared.VECTOR_FILES)
    parser.add_argument("index", metavar="INDEX", help="the file to write")
    shared.add_metric(parser)
    parser.add_argument(
        "--dtype", choices=["float32", "float16"], default="float32", help="of the stored rows"
    )
    parser.add_argument("--ivf", action="store_true", help="for approximate search; the next three imply it")
    parser.add_argument("--n-list", type=shared.positive, help="default: the square root of the row count")
    probing = parser.add_mutually_exclusive_group()
    probing.add_argument("--nprobe", type=shared.positive, help="default: a sixteenth of the lists")
    probing.add_argument("--recall", type=_share, help="choose the least nprobe that gives this recall@10")
    shared.add_training(parser)
    shared.add_input(parser)


def _share(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and at most 1")
    return float(text)


def run(options: argparse.Namespace) -> int:
    vectors = shared.vectors(options)
    with blaming(options.ids or options.vectors):
        require_distinct_ids(vectors)
    shared.require_writable(options.index, ZIP_START, options)
    values, ids = vectors.values, vectors.ids
    common = {"metric": options.metric, "dtype": options.dtype, "device": options.device}
    index: wn.FlatIndex | wn.IvfIndex
    if options.ivf or options.n_list or options.nprobe or options.recall:
        training = {"n_list": options.n_list, "kmeans_iters": options.iterations, "seed": options.seed}
        index = wn.IvfIndex(values.shape[1], nprobe=options.nprobe, **training, **common)
    else:
        index = wn.FlatIndex(values.shape[1], **common)
    with index:
        details = "flat"
        with blaming(options.vectors), bar("Building") as progress:
            (index.build if isinstance(index, wn.IvfIndex) else index.add)(values, ids, progress=progress)
            if isinstance(index, wn.IvfIndex):
                recall = f", recall {index.tune(options.recall).recall:.3f}" if options.recall else ""
                details = f"{index.n_list:,} lists, nprobe {index.nprobe:,}{recall}"
        with bar("Saving") as progress:
            index.save(options.index, progress=progress)
        print(f"{len(index):,} rows of {index.dim:,}, {index.metric}, {details}")
    return 0
