"""The C API's calls for string ids, attributes, filters, groups and persisted indexes.

Like indexes.py, this module loads the search code, and a call that changes an index ends with `wait_for`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.closing import close_on_failure
from ..._util.ids import IdArray, Ids
from ...errors import InputError
from ...search.files.folder_reader import open_index
from ...search.rows.attribute_input import CheckedColumns, parse_attribute_types
from ...search.rows.attributes import Column
from .. import header
from ..handles import HandleTable, NoIndexError, hits_handles
from ..json_text import format_rows, read_json
from ..pointers import (
    INT64,
    MAX_BYTES,
    decode_enum,
    ffi,
    read_os_string,
    read_utf8,
    require_pointer,
    vector_at,
)
from .devices import devices, wait_for
from .indexes import AnyIndex, copy_if_batched, copy_rows, indexes, require_ivf, view_rows
from .matrices import BorrowedMatrices

INSERT_METHODS = {value: name.lower() for name, value in header.constants("WN_INSERT_").items()}


class Hits:
    """The object behind a wn_hits. It keeps alive the memory that its ``info`` points to.

    ``counts`` has the number of rows of each query. With ``attributes``, those are read from the ``index``.
    """

    def __init__(
        self, index: AnyIndex, ids: Ids, counts: Any, scores: NDArray[np.float32] | None, attributes: bool
    ) -> None:
        self._memory: list[Any] = []
        id_members = {"count": len(ids), "integers": ffi.NULL, "strings": ffi.NULL}
        if ids.dtype == object:
            id_members["strings"] = self._keep_strings(ids.tolist())
        else:
            id_members["integers"] = self._keep_array(ids)

        self.info = {
            "query_count": len(counts),
            "offsets": self._keep_array(np.cumsum([0, *counts], dtype=np.uint64)),
            "scores": ffi.NULL if scores is None else self._keep_array(scores),
            "ids": id_members,
            "attributes": ffi.NULL,
        }
        if attributes:
            self.info["attributes"] = self._keep_strings(format_rows(index.get_attributes(ids), len(ids)))

    def _keep_array(self, array: NDArray[Any]) -> Any:
        self._memory.append(ffi.from_buffer(np.ascontiguousarray(array)))
        return ffi.cast("void *", self._memory[-1])

    def _keep_strings(self, texts: list[str]) -> Any:
        strings = [ffi.new("char[]", _encode_text(text)) for text in texts]
        self._memory += [strings, ffi.new("char *[]", strings)]
        return self._memory[-1]


hits_table: HandleTable[Hits] = hits_handles


def _encode_text(text: str) -> bytes:
    encoded = text.encode(errors="ignore")
    if b"\0" in encoded or encoded.decode() != text:
        raise InputError(f"The id {text!a:.80} has a null or a lone surrogate, so it cannot be a C string.")
    return encoded


def _read_ids(name: str, ids: Any) -> IdArray | list[str]:
    """Return a copy of a wn_ids, as the calls of an index take it."""
    require_pointer(name, ids)
    if ids.integers and ids.strings:
        raise InputError(f"{name} has both integers and strings. Set one, and leave the other null.")
    if not ids.strings:
        return IdArray(vector_at(f"{name}.integers", ids.integers, ids.count, INT64).copy())
    if ids.count * ffi.sizeof("void *") > MAX_BYTES:
        raise InputError(f"{name} cannot have {ids.count:,} strings.")
    return [read_utf8(f"{name}.strings[{i}]", ids.strings[i], is_file=False) for i in range(ids.count)]


def _read_attributes(attributes: Any) -> Any:
    rows = read_json("attributes", attributes, list)
    if not all(row is None or isinstance(row, dict) for row in rows):
        raise InputError('attributes must have an object for each row, such as [{"year": 2020}].')
    return rows


def _read_where(name: str, where: Any) -> Any:
    return read_json(name, where, dict) if where else None


def index_insert(handle: Any, mode: int, vectors: Any, ids: Any, attributes: Any) -> None:
    index = indexes[handle]
    method = decode_enum("mode", mode, INSERT_METHODS, "wn_insert_mode")
    insert = getattr(require_ivf(index) if method == "build" else index, method)
    row_ids = _read_ids("ids", ids) if ids else None
    row_attributes = _read_attributes(attributes) if attributes else None
    with BorrowedMatrices(index.device) as matrices:
        insert(view_rows(index, matrices, "vectors", vectors), row_ids, attributes=row_attributes)
        wait_for(index.device)


def index_set_attributes(handle: Any, ids: Any, attributes: Any) -> None:
    indexes[handle].set_attributes(_read_ids("ids", ids), _read_attributes(attributes))


def index_declare_attributes(handle: Any, types: Any) -> None:
    index = indexes[handle]
    kinds = parse_attribute_types(read_json("types", types, dict))
    index.set_attributes([], CheckedColumns({name: Column.empty(kind, 0) for name, kind in kinds.items()}))


def index_delete(handle: Any, ids: Any, where: Any, removed_out: Any) -> None:
    index = indexes[handle]
    row_ids = _read_ids("ids", ids) if ids else None
    condition = _read_where("where", where)
    if row_ids is None and not condition:
        raise InputError(
            "wn_index_delete needs ids, or a where that is not empty. wn_index_select gives all the ids."
        )
    removed = index.remove(row_ids, where=condition, missing_ok=True)
    if removed_out:
        removed_out[0] = removed
    wait_for(index.device)


def index_get_vectors(handle: Any, ids: Any, vectors_out: Any) -> None:
    copy_rows(indexes[handle], _read_ids("ids", ids), ids.count, vectors_out)


def index_get_attributes(handle: Any, ids: Any, hits_out: Any) -> None:
    index = indexes[handle]
    row_ids = _read_ids("ids", ids)
    id_array = row_ids.ids if isinstance(row_ids, IdArray) else np.array(row_ids, object)
    require_pointer("hits", hits_out)

    def fetch(id_table: Any) -> Hits:
        id_table.rows_of_ids(id_array)  # This raises for -1, which `get_attributes` would take for padding.
        return Hits(index, id_array, [len(id_array)], scores=None, attributes=True)

    hits_out[0] = hits_table.add(index._table.read_ids(fetch))


def index_select(handle: Any, where: Any, with_attributes: int, hits_out: Any) -> None:
    index = indexes[handle]
    condition = _read_where("where", where)
    require_pointer("hits", hits_out)

    def select(_: object) -> Hits:
        ids = index.select(condition)
        return Hits(index, ids, [len(ids)], scores=None, attributes=bool(with_attributes))

    hits_out[0] = hits_table.add(index._table.read_ids(select))


def index_query(handle: Any, queries: Any, k: int, options: Any, hits_out: Any) -> None:
    index = indexes[handle]
    require_pointer("hits", hits_out)
    keywords = _decode_query_options(index, options) if options else {}
    with_attributes = bool(options and options.with_attributes)

    def search(query_rows: Any) -> Hits:
        scores, ids = index.search(query_rows, k, **keywords)
        is_hit = np.isfinite(scores)  # The others are padding.
        return Hits(index, ids[is_hit], is_hit.sum(axis=1).tolist(), scores[is_hit], with_attributes)

    # As a reader of the index, the search sees the same rows as the reading of its attributes.
    run_search = partial(index._table.read, search) if with_attributes else search
    with BorrowedMatrices(index.device) as matrices:
        query_rows = view_rows(index, matrices, "queries", queries)
        hits = run_search(copy_if_batched(query_rows) if isinstance(query_rows, np.ndarray) else query_rows)
    hits_out[0] = hits_table.add(hits)


def _decode_query_options(index: AnyIndex, options: Any) -> dict[str, Any]:
    """Turn a wn_query_options into the keyword arguments of a search."""
    keywords: dict[str, Any] = {}
    if options.where:
        keywords["where"] = read_json("options.where", options.where, dict, list)
    if options.group_by:
        keywords["group_by"] = read_utf8("options.group_by", options.group_by, is_file=False)
    if options.allow:
        keywords["allow"] = _read_ids("options.allow", options.allow)
    if options.nprobe:
        require_ivf(index)
        keywords["nprobe"] = options.nprobe
    return keywords


def hits_get_info(handle: Any, info_out: Any) -> None:
    info = hits_table[handle].info
    require_pointer("info", info_out)
    info_out[0] = info


def hits_free(handle: Any) -> None:
    hits_table.pop(handle)


def index_persist(handle: Any, folder: Any) -> None:
    indexes[handle].persist(read_os_string("folder", folder))


def index_open(device_handle: Any, folder: Any, read_only: int, index_out: Any) -> None:
    require_pointer("index", index_out)
    folder_name = read_os_string("folder", folder)
    try:
        index = open_index(folder_name, read_only=bool(read_only), device=devices[device_handle])
    except FileNotFoundError:
        raise NoIndexError(f"No index has been persisted in {folder_name}.") from None
    with close_on_failure(index):
        wait_for(index.device)
    index_out[0] = indexes.add(index)


def index_refresh(handle: Any, has_changed_out: Any) -> None:
    index = indexes[handle]
    has_changed = index.refresh()
    if has_changed_out:
        has_changed_out[0] = has_changed
    wait_for(index.device)
