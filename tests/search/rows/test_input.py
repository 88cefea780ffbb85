"""Any ordinary array works, and a call that fails changes nothing."""

import copy
import pickle
import sys
import typing
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from helpers import Internals, filled
from oracle import assert_same

import wgpu_native_ffi as wn


class ByArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class ByDlpack:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_form_of_one_matrix_gives_the_same_result(engine, metric, random, tmp_path):
    x = random.integers(0, 100, (30, 7)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    forms = [x.astype(dtype) for dtype in ("f2", "f8", ">f4", ">i2", "u1", "i8", np.longdouble, object)]
    forms += [np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], x[::-1].copy()[::-1], x.tolist(), list(x)]
    forms += [
        np.load(tmp_path / "x.npy", "r"),
        np.frombuffer(b" " + x.tobytes(), "f4", offset=1).reshape(30, 7),
    ]
    forms += [ByArray(x), ByDlpack(x), memoryview(x), np.ma.array(x)]
    expected = filled(x, metric, engine).search(x, 5)
    for form in forms:
        index = wn.FlatIndex(7, metric=metric, device=engine)
        index.add(form)
        assert_same(index.search(form, 5), expected)


def test_booleans_and_pythons_own_numbers_are_values(engine):
    index = filled(np.eye(2, dtype=bool), "dot", engine)
    assert index.search([Fraction(1, 2), 3], 2).scores.tolist() == [3, 0.5]


def test_the_index_keeps_its_own_copy_and_leaves_the_input_alone(engine):
    x = np.array([[3, 4], [1, 0]], np.float32)
    index = filled(x, "cosine", engine)
    assert index.search(x, 1).ids.tolist() == [[0], [1]] and x.tolist() == [[3, 4], [1, 0]]
    x[:] = 0
    assert index.search([3, 4], 1).scores == pytest.approx([1])


def test_properties_ids_and_similarity(engine):
    index = wn.FlatIndex(2, metric="l2", device=engine)
    assert (index.dim, index.metric, index.device, len(index)) == (
        2,
        "euclidean",
        getattr(engine, "device", engine),
        0,
    )
    assert [index.add(rows).tolist() for rows in ([3, 0], [], [[1, 0], [0, 0]])] == [[0], [], [1, 2]]
    assert index.search([0, 0], 3, similarity=True).scores.tolist() == [1, 0.5, 0.25]
    assert filled([[2, 0]], "dot", engine).search([3, 0], 1, similarity=True).scores.tolist() == [6]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "nan in column 2"),
        (-np.inf, "-inf"),
        (1e300, r"1e\+300"),
        (1e19, "overflow"),
        (3e38, "overflow"),
    ],
)
def test_a_bad_value_is_refused_by_row(engine, metric, value, message):
    index = filled(np.eye(3), metric, engine)
    before = index.search([1, 2, 3], 20)
    bad = np.ones((10, 3))
    bad[7, 2] = value
    with pytest.raises(wn.InputError, match=f"vectors: row 7 .*{message}"):
        index.add(bad)
    with pytest.raises(wn.InputError, match=f"queries: row 7 .*{message}"):
        index.search(bad, 1)
    assert_same(index.search([1, 2, 3], 20), before)
    assert index.add([1, 1, 1]).tolist() == [3]


def test_the_row_is_named_in_a_large_array_too():
    x = np.ones((700_000, 3), np.float32)
    x[654_321, 0] = np.nan
    with pytest.raises(wn.InputError, match="row 654321 "):
        filled(x, device="cpu")


def test_a_vector_too_short_to_have_a_direction_is_refused_for_cosine(engine):
    with pytest.raises(wn.InputError, match=r"row 2 .*direction"):
        filled([[1, 0], [0, 0], [1e-35, 0]], "cosine", engine)


def test_numpys_error_settings_do_not_matter(engine):
    with np.errstate(all="raise"):
        assert filled([[1e-60, 1], [1e-25, 2]], "cosine", engine).search([1e-60, 1e-20], 1).ids == [0]


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (np.ones((2, 4)), wn.DimensionMismatchError),
        (np.ones(6), wn.DimensionMismatchError),
        (np.ones((1, 2, 3)), wn.DimensionMismatchError),
        (np.ones((0, 4)), wn.DimensionMismatchError),
        (3.0, wn.DimensionMismatchError),
        ([[1, 2, 3], [4]], wn.InputError),
        (["1", "2", "3"], wn.InputError),
        ([1j, 2, 3], wn.InputError),
        ([None, 2, 3], wn.InputError),
        ([10**400, 2, 3], wn.InputError),
        (None, wn.InputError),
        (np.zeros(3, "M8[s]"), wn.InputError),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), wn.InputError),
    ],
)
def test_what_is_not_vectors_of_the_dimension_is_refused(value, error):
    index = wn.FlatIndex(3, device="cpu")
    with pytest.raises(error, match="vectors"):
        index.add(value)
    with pytest.raises(error, match="queries"):
        index.search(value, 1)


@pytest.mark.parametrize("value", [-1, 1.5, "3", None, True])
def test_k_and_dim_are_whole_numbers(value):
    with pytest.raises(ValueError, match="k must"):
        wn.FlatIndex(1, device="cpu").search([0], value)
    with pytest.raises(ValueError, match="dim must"):
        wn.FlatIndex(value, device="cpu")


def test_an_unknown_metric_lists_the_known_ones():
    with pytest.raises(wn.InputError, match=r"'cosine'.*not 'hamming'"):
        wn.FlatIndex(1, metric="hamming")


def test_a_closed_index_refuses(engine):
    with filled([[1.0]], device=engine) as index:
        pass
    for call in (lambda: index.add([1]), lambda: index.search([1], 1)):
        with pytest.raises(wn.StateError, match="closed"):
            call()


def test_rows_over_the_budget_are_refused_whole():
    with wn.Device(vram_budget=2**20) as device:
        index = filled(np.eye(4), device=device)
        before = device.memory.in_use
        with pytest.raises(wn.OutOfMemoryError, match=r"vram_budget.*float16.*knn") as caught:
            index.add(np.ones((100_000, 4)))
        assert caught.value.needed == 2_000_000 and 0.97 * 2**20 < caught.value.available < 2**20 - before
        assert (len(index), device.memory.in_use) == (4, before)
        assert index.search(np.eye(4)[2], 1).ids == [2]


def test_an_addition_that_is_interrupted_half_way_changes_nothing(dev):
    index = filled(np.eye(4), device=dev)
    before = dev.memory.in_use, index.search(np.ones(4), 9)

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.add(np.ones((2**20 + 1, 4)), progress=interrupt)  # After the first block of rows
    assert dev.memory.in_use == before[0]
    assert_same(index.search(np.ones(4), 9), before[1])


def test_a_subclass_may_be_generic_and_loads_as_its_base():
    class Tagged(wn.FlatIndex, typing.Generic[typing.AnyStr]):
        pass

    assert type(pickle.loads(pickle.dumps(Tagged[str](2, device="cpu")))) is wn.FlatIndex


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.QuantizedIndex])
def test_an_addition_that_is_interrupted_at_any_call_is_whole_or_absent(dev, random, kind):
    x, lengths = random.standard_normal((42, 4), np.float32), []
    source = kind(4, device=dev)
    getattr(source, "build", source.add)(x[:40])

    def add_until(index, calls):
        """Returns how many calls were left. They count from the moment that the store has the row."""

        def trace(frame, event, argument):
            nonlocal calls
            if len(Internals(index).store) > 40 and (calls := calls - 1) == 0:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            sys.settrace(trace)
            try:
                index.add(x[40], 100)
            finally:
                sys.settrace(None)
        return calls

    for calls in range(1, 100):
        with copy.copy(source) as index:
            if add_until(index, calls) > 0:
                break
            lengths.append(len(index))
            index.add(x[41], 101)
            assert (index.get(index.ids) == x[[*range(lengths[-1]), 41]]).all()
    assert len(lengths) > 3
