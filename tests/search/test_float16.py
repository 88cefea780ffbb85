"""Rows that are stored as float16."""

import numpy as np
import pytest
from oracle import METRICS, assert_exact, assert_same

import wgpu_native_ffi as wn


def halves(rows, metric="euclidean", device=None):
    index = wn.FlatIndex(len(rows[0]), metric=metric, dtype="float16", device=device)
    index.add(rows)
    return index


@pytest.mark.parametrize("metric", METRICS)
def test_search_is_exact_over_the_rounded_rows(engine, metric, random):
    x, q = random.standard_normal((2000, 37)) + 20, random.standard_normal((5, 37)) + 20
    index = halves(x, metric, engine)
    found = index.search(q, 9)
    assert_exact(found, q, x.astype(np.float16), 9, metric)
    assert_same(index.search(q[:1], 9), wn.Neighbors(found.scores[:1], found.ids[:1]))


def test_every_finite_value_is_read_exactly(engine):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = values[np.isfinite(values)].reshape(-1, 4)
    index = halves(x, "dot", engine)
    scores, ids = index.search(np.eye(4), len(x))
    assert (scores == np.take_along_axis(x.T, ids, 1)).all() and (index.get(index.ids) == x).all()


def test_three_rows_of_three_are_each_at_distance_zero_as_get_returns_them(engine):
    index = halves(np.arange(9).reshape(3, 3) * [0.1, 1e-6, 1000.1], device=engine)
    scores, ids = index.search(index.get([0, 1, 2]), 1)
    assert (scores.tolist(), ids.tolist()) == ([[0]] * 3, [[0], [1], [2]]) and index.dtype == np.float16


def test_sums_are_float32(engine):
    assert halves(np.full((1, 4096), 60_000), "dot", engine).search(np.ones(4096), 1).scores == 4096 * 60_000


def test_values_are_rounded_once():
    assert halves([[1 + 2**-11 + 2**-30]], device="cpu").get(0) == 1 + 2**-10


@pytest.mark.parametrize(
    ("value", "message"), [(65_520, "beyond float16"), (-1e300, "beyond"), (np.nan, "finite")]
)
def test_a_value_beyond_the_range_is_refused_by_row(value, message):
    index, x = halves([[65_519, -65_504]], device="cpu"), np.ones((10, 2))
    x[7, 1] = value
    with pytest.raises(wn.InputError, match=f"row 7 holds .* in column 1.*{message}"):
        index.add(x)
    assert len(index) == 1


def test_it_takes_half_the_memory():
    with wn.Device(features=()) as device, halves(np.ones((1000, 256)), device=device):
        assert device.memory.in_use == 1000 * (512 + 4) + 1024
