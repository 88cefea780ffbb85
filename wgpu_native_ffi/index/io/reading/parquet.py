"""Parquet, through pyarrow: a column of lists, or else a column for each dimension."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._util.columns import from_arrow
from ...._util.extras import optional
from ....errors import DimensionMismatchError, InputError
from ...id_input import new_ids
from .heading import names_ids, require_only_values
from .layout import Layout, Vectors, listed
from .spool import Spool

PARQUET_START = b"PAR1"
BATCH_ROWS, READ_BYTES = 4096, 2**22


def read(path: str, layout: Layout) -> Vectors:
    arrow, parquet = optional("pyarrow", "parquet"), optional("pyarrow.parquet", "parquet")
    try:
        # Opened here, as pyarrow would take a name such as s3://... for a place on the network.
        with open(path, "rb") as source:
            return _read(arrow, parquet.ParquetFile(source, buffer_size=READ_BYTES), layout)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from error


def _read(arrow: Any, file: Any, layout: Layout) -> Vectors:
    def is_number(kind: Any) -> bool:
        return bool(arrow.types.is_floating(kind) or arrow.types.is_integer(kind))

    types = {each.name: getattr(each.type, "storage_type", each.type) for each in file.schema_arrow}
    # pandas stores its index as columns, or a range in the metadata alone.
    of_pandas = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        each["name"]: each
        for each in of_pandas
        if isinstance(each, dict) and each["name"] not in (None, *types)
    }
    layout.require_names([*types, *ranges])
    lists = [
        name
        for name, kind in types.items()
        if hasattr(kind, "value_field") and is_number(kind.value_field.type)
    ]
    column, id_name = layout.vector_column(lists), layout.ids_among([*types, *ranges])
    if id_name is None and layout.id_column is None and len(of_pandas) == 1:
        named = [
            each for each in (*ranges, *of_pandas) if isinstance(each, str) and not each.startswith("__index")
        ]
        id_name = next((each for each in named if names_ids(each) and each not in layout.skip_columns), None)
    names = (
        [column]
        if column is not None
        else [each for each in types if each not in (id_name, *layout.named, *of_pandas)]
    )
    if not names:
        raise InputError(f"it has no column left for the vectors. It has {listed(types)}.")
    if column is None and not isinstance(layout.id_column, bool):
        require_only_values(
            names, range(len(names)), ["0" if arrow.types.is_integer(types[each]) else "" for each in names]
        )
    if column is None and not (len(kinds := {types[each] for each in names}) == 1 and is_number(*kinds)):
        odd = {types[each]: each for each in reversed(names)}.values()
        raise InputError(
            "it has no column of lists, and its other columns are not all numbers of one type: see "
            f"{listed(odd)}. Name those that are no values in skip_columns= or attributes=."
        )
    kind = types[names[0]] if column is None else types[column].value_field.type
    with Spool(kind.to_pandas_dtype()) as spool:
        values = spool.rows(_copy_rows(file, names, column is not None, spool))

    def whole(name: str) -> Any:
        if own := ranges.get(name):
            return range(own["start"], own["stop"], own["step"])
        return file.read([name])[name].to_pylist()

    ids = None if id_name is None else new_ids(whole(id_name), len(values))[0].tolist()
    if ids is not None and len(ids) != len(values):
        raise InputError(f"its index has {len(ids):,} ids for {len(values):,} rows. Pass id_column=False.")
    attributes = {each: whole(each) for each in layout.attributes}
    return Vectors(values, ids, (), names if column is None else None, attributes)


def _copy_rows(file: Any, names: list[str], is_lists: bool, spool: Spool) -> int:
    """Returns the dimension."""
    done = dim = 0
    for batch in filter(len, file.iter_batches(BATCH_ROWS, columns=names)):
        rows = from_arrow(names[0], batch[0], done) if is_lists else _side_by_side(batch, done)
        assert rows is not None
        if done and rows.shape[1] != dim:
            raise DimensionMismatchError(
                f"{names[0]}: row {done} has {rows.shape[1]:,} values, but others have {dim:,}."
            )
        spool.append(rows)
        done, dim = done + len(rows), rows.shape[1]
    return dim


def _side_by_side(batch: Any, first: int) -> NDArray[Any]:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if column.null_count:
            raise InputError(
                f"row {first + column.to_pylist().index(None)} has a null in its column {name!r:.60}."
            )
    return np.stack([each.to_numpy() for each in batch.columns], axis=1)
