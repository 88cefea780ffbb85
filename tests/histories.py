"""Seeded changes to an index, and a model that says what the index must then hold."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
from oracle import passes

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.files import folder_writer

DIM = 8
KINDS = ("flat", "ivf", "quantized", "binary")
TYPES = {"step": "integer", "tags": "strings", "at": "datetime", "meta.name": "string"}
# With these, a snapshot follows every few records, and an addition of BULK_ROWS goes straight to one.
FREQUENT_SNAPSHOTS = {"MIN_FOLDED_WEIGHT": 3 * folder_writer.MIN_RECORD_WEIGHT, "MIN_BULK_SHARE": 1 / 5000}
BULK_ROWS = 24


def new_index(kind, device="cpu", **options):
    if kind == "binary":
        return wn.BinaryIndex(8 * DIM, device=device, attribute_types=TYPES)
    index_class = {"flat": wn.FlatIndex, "ivf": wn.IvfIndex, "quantized": wn.QuantizedIndex}[kind]
    index = index_class(DIM, device=device, attribute_types=TYPES, **options)
    if kind != "flat":
        index.train(centroids=np.arange(3 * DIM).reshape(3, DIM) * 10)
    return index


def contents(index):
    """An index as a list of each row's id, vector and attributes, in the form of a model's items."""
    columns = index.get_attributes(index.ids)
    vectors = index.get(index.ids).tolist()
    return [
        (
            an_id,
            (
                vectors[row],
                {name: values[row] for name, values in columns.items() if values[row] is not None},
            ),
        )
        for row, an_id in enumerate(index.ids.tolist())
    ]


def _draw_attributes(draw, step):
    values = {
        "step": step,
        "tags": draw.sample("xyz", draw.randrange(3)),
        "at": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(microseconds=step),
        "meta.name": draw.choice(["é", "\udcff", None]),
    }
    return {name: values[name] for name in draw.sample(sorted(values), draw.randrange(5))}


def _merge(old, new):
    return {name: value for name, value in (old | new).items() if value is not None}


def next_change(model, step, name=None):
    """Return a function that makes this step's change to an index, and the model after it.

    A model is a dict of each id's vector and attributes, in the order of the rows.
    """
    draw = random.Random(step)
    after = dict(model)
    some_ids = draw.sample(list(model), min(len(model), 3))
    name = name or draw.choice(["add", "upsert", "upsert", "bulk", "remove", "remove where", "set"])

    if name in ("add", "upsert", "bulk", "build"):
        ids = [f"{step}-{row}" for row in range(2 if name in ("add", "upsert") else BULK_ROWS)]
        ids += [] if name == "add" else some_ids
        vectors = [[draw.randrange(256) for _ in range(DIM)] for _ in ids]
        attributes = [_draw_attributes(draw, step) for _ in ids]
        if name == "build":
            after = {}
        for an_id, vector, given in zip(ids, vectors, attributes, strict=True):
            _, old = after.pop(an_id, (None, {}))
            after[an_id] = (vector, _merge(old, given))
        method = "upsert" if name == "bulk" else name
        return lambda index: getattr(index, method)(vectors, ids, attributes=attributes), after
    if name == "set":
        attributes = [_draw_attributes(draw, step) for _ in some_ids]
        for an_id, given in zip(some_ids, attributes, strict=True):
            after[an_id] = (after[an_id][0], _merge(after[an_id][1], given))
        return lambda index: index.set_attributes(some_ids, attributes), after
    if name == "remove":
        return lambda index: index.remove(some_ids), {
            key: row for key, row in after.items() if key not in some_ids
        }
    where = {"$or": [{"tags": draw.choice("xyz")}, {"step": {"$not": {"$gt": step - 9}}}]}
    return lambda index: index.remove(where=where), {
        key: row for key, row in after.items() if not passes(row[1], where)
    }
