"""Vectors as they lie in other libraries' columns and tensors."""

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import wgpu_native_ffi as wn
from wgpu_native_ffi._util.arrays import as_real_array

X = np.arange(12, dtype=np.float32).reshape(4, 3) ** 2 / 4
FLOATS, FIXED = pa.list_(pa.float32()), pa.list_(pa.float32(), 3)


def sliced(rows, kind):
    return pa.array([[9] * 3, None, *rows, [9] * 3], kind)[2:-1]


def chunked(rows, kind):
    return pa.chunked_array([sliced(rows[:1], kind), pa.array([], kind), sliced(rows[1:], kind)])


# From a list of rows, which may be ragged or null
ANY_LENGTH = {
    "lists": list,
    "objects": lambda rows: pd.Series(rows).to_numpy(),
    "pandas lists": lambda rows: pd.Series(rows, index=range(9, 9 + len(rows))),
    "pandas arrays": lambda rows: pd.Series(
        [each and np.array(each) if each != [] else np.empty(0) for each in rows]
    ),
    "pandas frame": lambda rows: pd.DataFrame({"v": rows}),
    "pandas arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(FLOATS)),
    "arrow": lambda rows: sliced(rows, FLOATS),
    "arrow chunks": lambda rows: chunked(rows, pa.large_list(pa.float64())),
    "arrow views": lambda rows: sliced(rows, pa.list_view(pa.float32())),
    "arrow table": lambda rows: pa.table({"v": chunked(rows, FLOATS)}),
    "polars": lambda rows: pl.Series([[9.0], *rows], dtype=pl.List(pl.Float32))[1:],
    "polars frame": lambda rows: pl.DataFrame({"v": pl.Series(rows, dtype=pl.List(pl.Float64))}),
}
ONE_LENGTH = {
    "arrow fixed": lambda rows: chunked(rows, FIXED),
    "arrow tensors": lambda rows: pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float32(), [3]), sliced(rows, FIXED)
    ),
    "polars array": lambda rows: pl.Series([[9.0] * 3, *rows], dtype=pl.Array(pl.Float32, 3))[1:],
}
COLUMNS = ANY_LENGTH | ONE_LENGTH


class Bfloat16Tensor:
    """As PyTorch's behaves."""

    dtype = "torch.bfloat16"

    def __array__(self, *_, **__):
        raise TypeError("Got unsupported ScalarType BFloat16")

    def float(self):
        return X


class TensorWithGradient:
    """As PyTorch's behaves."""

    requires_grad = True

    def __init__(self, values):
        self.detach = lambda: np.array(values)

    def __array__(self, *_, **__):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")


@pytest.mark.parametrize(
    "make",
    [
        *COLUMNS.values(),
        TensorWithGradient,
        lambda rows: [*map(TensorWithGradient, rows)],
        pd.DataFrame,
        lambda rows: pl.DataFrame(rows, orient="row"),
        lambda rows: np.array(rows, ml_dtypes.bfloat16),
        lambda _: Bfloat16Tensor(),
    ],
    ids=[*COLUMNS, "gradient", "gradients", "pandas wide", "polars wide", "bfloat16", "torch"],
)
def test_every_call_takes_them(make):
    column, index = make(X.tolist()), wn.IvfIndex(3, n_list=1, device="cpu")
    index.build(column)
    assert (index.get(index.ids) == X).all() and index.search(column, 1).ids[:, 0].tolist() == [0, 1, 2, 3]
    assert wn.knn(column, column, 1, device="cpu").ids[:, 0].tolist() == [0, 1, 2, 3]
    assert wn.kmeans(column, 1, device="cpu").centroids.tolist() == [X.mean(axis=0).tolist()]
    np.testing.assert_allclose(wn.norms(column, device="cpu"), np.linalg.norm(X, axis=1), rtol=1e-6)


@pytest.mark.parametrize("name", COLUMNS)
def test_null_and_ragged_rows_are_refused_by_number(name):
    rows, index = [[1.0, 2.0, 3.0]] * 50, wn.FlatIndex(3, device="cpu")
    for place, bad in [(37, None), (37, [1.0, None, 3.0])] + [(37, []), (0, [1.0])] * (name in ANY_LENGTH):
        with pytest.raises(wn.InputError, match=rf"row {place}\b" if place else "row [01] has"):
            index.add(COLUMNS[name]([*rows[:place], bad, *rows[place + 1 :]]))
    assert len(index) == 0 == len(index.add(COLUMNS[name](rows)[:0]))


def test_masked_rows_and_sparse_matrices_are_refused():
    masked = np.ma.masked_equal(X, X[2, 1])
    for given in (masked, [*masked], pd.Series([*masked])):
        with pytest.raises(wn.InputError, match="row 2 has masked values"):
            wn.norms(given, device="cpu")
    with pytest.raises(wn.InputError, match="is sparse"):
        wn.FlatIndex(3, device="cpu").add(sparse.csr_array(X))


@pytest.mark.parametrize("label", ["columns", "toarray", "is_sparse", "dtype"])
def test_a_label_is_not_mistaken_for_an_attribute(dev, label):
    frame = pd.DataFrame(X, columns=[label, "b", "c"])
    assert (as_real_array("x", frame) == X).all() and (as_real_array("x", frame.iloc[1]) == X[1]).all()
    assert as_real_array("x", pd.Series({label: True, "b": 2.0})).tolist() == [1, 2]
    assert dev.upload(np.rec.fromrecords([(1, 2)], names=[label, "b"])).read().tolist() == [(1, 2)]


def test_contiguous_values_are_not_copied():
    fixed = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), 3)
    for column in (fixed[1:], pa.ListArray.from_arrays(range(0, 13, 3), fixed.values), pl.from_arrow(fixed)):
        assert np.shares_memory(as_real_array("x", column), X)


def test_one_row_of_a_column_is_a_single_query(dev):
    index = wn.FlatIndex(3, device=dev)
    index.add(dev.upload(COLUMNS["arrow"](X.tolist())), pa.array([*"abcd"]))
    for name in ("arrow", "polars", "polars array"):
        assert index.search(COLUMNS[name](X.tolist())[2], 1).ids.tolist() == ["c"]
