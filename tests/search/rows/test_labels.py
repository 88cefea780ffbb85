"""Rows and columns go by position, so data frames whose labels say otherwise are refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import wgpu_native_ffi as wn

FRAME = pd.DataFrame({"height": [1.0, 9.0, 5.0], "width": [9.0, 1.0, 4.0]})
SWAPPED = FRAME[["width", "height"]]


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex])
def test_an_index_remembers_its_columns_names(kind):
    built = kind(2, device="cpu")
    getattr(built, "build", built.add)(FRAME)
    for index in (built, pickle.loads(pickle.dumps(built))):
        for swapped in (SWAPPED, SWAPPED.iloc[0], pl.DataFrame(SWAPPED.to_dict("list")), pa.table(SWAPPED)):
            for call in (index.add, lambda rows, index=index: index.search(rows, 1)):
                with pytest.raises(wn.InputError, match="'width' is where they have 'height'"):
                    call(swapped)
        for same in (FRAME, FRAME.to_numpy(), FRAME.set_axis(["Height", "w"], axis=1)):
            assert index.search(same, 1).ids[:, 0].tolist() == [0, 1, 2]


def test_names_come_from_training_but_not_from_a_failed_addition():
    index = wn.IvfIndex(2, n_list=1, device="cpu")
    index.train(FRAME)
    with pytest.raises(wn.InputError, match="another order"):
        index.add(SWAPPED)
    flat = wn.FlatIndex(2, device="cpu")
    with pytest.raises(wn.InputError, match="row 0"):
        flat.add(FRAME * np.nan)
    assert flat.add(SWAPPED).tolist() == [0, 1, 2]


def test_numbered_columns_may_start_anywhere_but_must_ascend():
    index = wn.FlatIndex(2, device="cpu")
    index.add(FRAME.set_axis([1, 2], axis=1))
    assert index.search(pd.DataFrame([[9, 1]]), 1).ids == [[1]]
    with pytest.raises(wn.InputError, match="another order"):
        index.search(FRAME.set_axis([2, 1], axis=1), 1)


def test_calls_with_two_sets_of_vectors_compare_their_names(dev):
    with wn.GpuAccelerator(dev) as gpu:
        gpu.upload_vectors(FRAME)
        for call in (
            lambda: wn.knn(SWAPPED, FRAME, 1, device="cpu"),
            lambda: wn.pairwise_scores(SWAPPED, FRAME, device="cpu"),
            lambda: wn.kmeans(FRAME, 3, initial=SWAPPED, device="cpu"),
            lambda: gpu.l2_search(SWAPPED, 1),
            lambda: gpu.batch_dot_product(SWAPPED),
        ):
            with pytest.raises(wn.InputError, match="another order"):
                call()


@pytest.mark.parametrize(
    ("ids", "labels", "is_taken"),
    [
        (["a", "b", "c"], ["a", "b", "c"], True),
        (["a", "b", "c"], [0, 1, 2], True),
        ([1, 2, 3], [0, 1, 2], True),
        ([0, 1, 2], [4, 7, 9], True),
        (["a", "b", "c"], ["c", "b", "a"], False),
        (["a", "b", "c"], [2, 1, 0], False),
        ([0, 1, 2], [2, 1, 0], False),
        ([2, 1, 0], [0, 1, 2], False),
        ([30, 10, 20], [10, 20, 50], False),
    ],
)
def test_a_pandas_mask_is_taken_only_if_its_labels_agree_with_its_order(engine, ids, labels, is_taken):
    index, mask = wn.FlatIndex(2, device=engine), pd.Series([True, False, False], labels)
    index.add(FRAME, ids)
    if is_taken:
        assert index.search([0, 0], 3, allow=mask).ids.tolist() == ids[:1]
    else:
        with pytest.raises(wn.InputError, match="pandas mask"):
            index.search([0, 0], 3, allow=mask)


def test_rows_with_the_same_labels_in_another_order_are_refused():
    index, tenants = wn.IvfIndex(2, n_list=1, device="cpu"), pd.Series([*"xyz"], [*"abc"], name="tenant")
    index.build(FRAME, [*"abc"], attributes=tenants.to_frame())
    for call in (
        lambda: index.set_attributes([*"cba"], {"tenant": tenants}),
        lambda: index.set_attributes([*"ab"], {"tenant": tenants[["b", "c"]]}),
        lambda: index.upsert(FRAME, [*"cba"], attributes=tenants.to_frame()),
        lambda: index.build(FRAME.set_axis([*"abc"]), [*"cba"]),
        lambda: index.add(FRAME, pd.Series([*"def"]).iloc[::-1]),
        lambda: wn.kmeans(FRAME, 1, weights=FRAME["width"].sort_values(), device="cpu"),
    ):
        with pytest.raises(wn.InputError, match="different orders"):
            call()
    assert index.get_attributes(index.ids)["tenant"].tolist() == [*"xyz"]


def test_a_shuffled_frame_and_ids_that_look_like_positions_are_taken():
    table = FRAME.assign(id=[2, 0, 1], tenant=[*"xyz"])
    for rows in (table, table.iloc[::-1]):
        index = wn.FlatIndex(2, device="cpu")
        index.add(rows[["height", "width"]], rows["id"], attributes=rows[["tenant"]])
        assert index.get_attributes([2, 0, 1])["tenant"].tolist() == [*"xyz"]
