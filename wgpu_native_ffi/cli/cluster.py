"""Cluster a file of vectors by k-means."""

from __future__ import annotations

import argparse
import sys

import numpy as np

import wgpu_native_ffi as wn

from .._util.files import NPY_START, replace_file
from ..readers.binary import BINS, VECS
from ..readers.formats import blaming
from . import inputs
from . import options as shared
from .output import bar, write


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", metavar="VECTORS", help=inputs.VECTOR_FILES)
    parser.add_argument("-k", type=shared.positive, required=True, help="how many clusters")
    parser.add_argument("--centroids", metavar="FILE.npy", help="write the centroids there")
    parser.add_argument(
        "--metric", choices=["euclidean", "cosine"], default="euclidean", help="default: euclidean"
    )
    parser.add_argument("--n-init", type=shared.positive, default=1, help="runs, of which the best is kept")
    shared.add_training(parser)
    shared.add_format(parser)
    shared.add_input(parser)
    parser.epilog = "Prints each row's id and cluster, and on stderr the inertia. Both count from 0."


def run(options: argparse.Namespace) -> int:
    values, ids, *_ = inputs.vectors(options)
    if options.centroids is not None:
        if options.centroids.lower().endswith((".csv", ".tsv", ".txt", *VECS, *BINS)):
            raise wn.InputError(f"The centroids are written as .npy, which {options.centroids} would hide.")
        inputs.require_writable(options.centroids, NPY_START, options)
    training = {"iterations": options.iterations, "seed": options.seed, "device": options.device}
    with blaming(options.vectors), bar("Clustering") as progress:
        found = wn.kmeans(
            values, options.k, n_init=options.n_init, metric=options.metric, progress=progress, **training
        )
    if options.centroids is not None:
        replace_file(options.centroids, lambda file: np.save(file, found.centroids))
    write(
        options.format, ("id", "cluster"), zip(ids or range(len(values)), found.labels.tolist(), strict=True)
    )
    sys.stdout.flush()
    print(f"inertia: {found.inertia:.7g}, after {found.iterations} iterations", file=sys.stderr)
    return 0
