"""Cluster a file of vectors by k-means."""

from __future__ import annotations

import argparse
import sys

import numpy as np

import wgpu_native_ffi as wn

from .._util.files import NPY_MAGIC, replace_file
from ..readers.binary import BIG_ANN_DTYPES, TEXMEX_DTYPES
from . import inputs, options
from .output import print_rows, progress_bar

# The centroids are always written as .npy, so a name that promises one of these formats is refused.
_MISLEADING_SUFFIXES = (".csv", ".tsv", ".txt", *TEXMEX_DTYPES, *BIG_ANN_DTYPES)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", metavar="VECTORS", help=f"the file of vectors: {inputs.VECTOR_FORMATS}")
    parser.add_argument(
        "-k", metavar="K", type=options.positive_integer, required=True, help="the number of clusters"
    )
    parser.add_argument("--centroids", metavar="FILE.npy", help="also write the centroids to this file")
    parser.add_argument(
        "--metric",
        metavar="NAME",
        choices=["euclidean", "cosine"],
        default="euclidean",
        help="compare vectors by this metric: euclidean or cosine (default: euclidean)",
    )
    parser.add_argument(
        "--n-init",
        metavar="N",
        type=options.positive_integer,
        default=1,
        help="run k-means N times, and keep the best result (default: 1)",
    )
    options.add_kmeans_options(parser)
    options.add_format(parser)
    options.add_device(parser)
    inputs.add_reading_options(parser, "VECTORS")
    parser.epilog = (
        "Prints each row's id and cluster. Clusters, and rows without ids, are numbered from 0. The inertia, "
        "which is the sum that k-means minimises, goes to stderr."
    )


def run(args: argparse.Namespace) -> int:
    rows = inputs.read_base(args)
    if args.centroids is not None:
        if args.centroids.lower().endswith(_MISLEADING_SUFFIXES):
            raise wn.InputError(
                f"The centroids are written as .npy, but the name {args.centroids} suggests another format. "
                "Choose a name that ends in .npy."
            )
        inputs.require_writable(args.centroids, NPY_MAGIC, args)

    with inputs.locate_errors_in(args.vectors, rows), progress_bar("Clustering") as progress:
        clustering = wn.kmeans(
            rows.values,
            args.k,
            n_init=args.n_init,
            metric=args.metric,
            iterations=args.iterations,
            seed=args.seed,
            device=args.device,
            progress=progress,
        )

    if args.centroids is not None:
        replace_file(args.centroids, lambda file: np.save(file, clustering.centroids))
    ids = rows.ids or range(len(rows.values))
    print_rows(args.format, ("id", "cluster"), zip(ids, clustering.labels.tolist(), strict=True))
    sys.stdout.flush()  # The summary on stderr must come after the rows.
    print(f"inertia: {clustering.inertia:.7g}, after {clustering.iterations} iterations", file=sys.stderr)
    return 0
