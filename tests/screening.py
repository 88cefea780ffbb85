"""Rows that attack the screens' error bounds, and comparing a screened search with an unscreened one."""

import numpy as np
from helpers import tuned
from oracle import assert_same

import wgpu_native_ffi as wn

BOTH = ["far", "spread norms", "tiny", "huge", "gaussian"]
KINDS = {
    "int8": [*BOTH, "one huge coordinate", "tight clusters", "duplicates", "sorted", "aligned errors"],
    "prefix": [*BOTH, "decaying", "differing in the tail", "parallel tails", "rank-deficient"],
}


def decaying(count, dim, random, power=1.0, axes=0):
    """The i-th component's spread is i to the minus ``power``, along the axes that that seed gives."""
    rotation = np.linalg.qr(np.random.default_rng(axes).standard_normal((dim, dim)))[0]
    return random.standard_normal((count, dim)) / np.arange(1, dim + 1) ** power @ rotation


def forced(device, **changes):
    return tuned(device, forced_components=16, **changes)


def pair(x, engine, kind=wn.FlatIndex, choice=True, **options):
    """With the screen and without."""
    indexes = [kind(x.shape[1], device=engine, int8_screen=on, **options) for on in (choice, False)]
    for index in indexes:
        getattr(index, "build", index.add)(x)
    return indexes


def screens(engine):
    """For each pass since this was last asked"""
    names, engine.passes[:] = [name for name, _ in engine.passes], []
    return [next(each for each in ("prefix", "int8", "") if each in name) or "float32" for name in names]


def same_by(engine, both, queries, k=4, **options):
    """The screens that the first index uses to get the second's bits"""
    right = both[1].search(queries, k, **options)
    engine.passes.clear()
    assert_same(both[0].search(queries, k, **options), right)
    return screens(engine)


def against_int8(kind, count, dim, random):
    """Rows and queries of one kind."""
    x = random.standard_normal((count + 12, dim))
    if kind == "one huge coordinate":
        x[:, 1] *= 1e4
    elif kind == "spread norms":
        x *= 10 ** random.uniform(-12, 12, (len(x), 1))
    elif kind == "far":
        x += 3000
    elif kind == "tight clusters":
        x = x[random.integers(30, size=len(x))] + x * 1e-4
    elif kind == "duplicates":
        x = x[random.integers(40, size=len(x))] * (random.random((len(x), 1)) > 0.1)
    elif kind == "sorted":
        x[:count] = x[np.argsort(x[:count] @ x[-1])]
    elif kind in ("tiny", "huge"):
        x *= 1e-20 if kind == "tiny" else 1e17
    elif kind == "aligned errors":
        # Every row has the same codes, and every residual points along every query: the bound is met.
        x = np.round(100 * random.random(dim)) + 0.49 * random.uniform(-1, 1, (len(x), 1))
        x[count:] = 100 + 0.49 * random.uniform(-1, 1, (12, 1))
        x[:, 0] = 127
    return x[:count], x[count:]


def against_prefix(kind, count, dim, random):
    """Rows and 12 queries, for a prefix of 16."""
    x = decaying(count + 12, dim, random, power=0 if kind == "gaussian" else 1)
    if kind == "differing in the tail":  # Groups of rows have one head, and so one upper bound.
        heads, tails = random.standard_normal((60, 15)), random.standard_normal((len(x), dim - 15))
        tails *= 0.5 / np.linalg.norm(tails, axis=1, keepdims=True)
        x = np.hstack([heads[random.integers(60, size=len(x))], tails])
    elif kind == "parallel tails":  # The bound is met.
        x = np.hstack(
            [10 * random.standard_normal((len(x), 15)), random.random((len(x), 1)).repeat(dim - 15, 1)]
        )
    elif kind == "rank-deficient":  # The tail's norm is all cancellation, and the queries lie along it.
        x = x[:, :3] @ random.standard_normal((3, dim)) * (random.random((len(x), 1)) > 0.01)
        x[count + 6 :] += 1000 * random.standard_normal((6, dim))
        x[:20] += 1e-4 * random.standard_normal((20, dim))
    elif kind == "far":
        x += 3000
    elif kind == "spread norms":
        x *= 10 ** random.uniform(-12, 12, (len(x), 1))
    elif kind in ("tiny", "huge"):
        x *= 1e-26 if kind == "tiny" else 1e17
    return x[:count], x[count:]


HOSTILE = {"int8": against_int8, "prefix": against_prefix}


def screening_by(screen, device):
    return forced(device) if screen == "prefix" else tuned(device)
