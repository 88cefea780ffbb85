"""What runs on Dask's workers for a `ShardedIndex`."""

from __future__ import annotations

import zipfile
import zlib
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from .._util.extras import needing
from .._util.ids import Ids
from .._util.labels import Names
from .._util.locks import ForkSafeLock
from ..compute.choice import DeviceChoice, checked_choice
from ..errors import DeviceRequestError, InputError, StateError
from ..search.files.loading import load_bytes, load_index, to_bytes
from ..search.flat import FlatIndex
from ..search.index import Index
from ..search.ivf import IvfIndex
from ..search.quantized import QuantizedIndex
from ..search.request import Neighbors
from ..search.rows.attributes import Columns
from ..search.top_k import PADDING_IDS

with needing("dask"):
    from distributed import get_worker

KINDS: dict[str, Any] = {"flat": FlatIndex, "ivf": IvfIndex, "quantized": QuantizedIndex}

_guard = ForkSafeLock()


class Placement(NamedTuple):
    """``ranks`` has each worker's place among those of its host, by the worker's name."""

    device: str | None
    vram_budget: int | None
    ranks: dict[Any, int]

    def here(self) -> DeviceChoice:
        with _guard.lock:
            return _device(
                checked_choice(self.device), self.vram_budget, self.ranks.get(get_worker().name, 0)
            )


@cache
def _device(kind: DeviceChoice, vram_budget: int | None, rank: int) -> DeviceChoice:
    if kind == "cpu":
        return kind
    from ..gpu.device import Device
    from ..gpu.internal import PREFERENCE, adapters

    found = [each for each in adapters() if each.is_hardware or kind == "webgpu"]
    found.sort(key=lambda each: PREFERENCE.index(each.device_type))
    # Every back end lists the same cards again.
    for _, alike in groupby(found, lambda each: (each.device_type, each.backend)):
        cards = list(alike)
        with suppress(DeviceRequestError):
            return Device(cards[rank % len(cards)], vram_budget=vram_budget)
    return kind  # For its usual warning or error


class Recipe(NamedTuple):
    """How a shard is made from its rows. ``recall`` is for ``tune``."""

    kind: str
    options: dict[str, Any]
    recall: float | None


class Search:
    """One call's arguments. Dask looks into tuples and dicts, and takes their strings for names of tasks.

    ``attributes`` are those of all shards. A shard that lacks one has no value for it on any row.
    """

    def __init__(
        self, queries: Any, k: int, where: Any, attributes: list[str], options: dict[str, int]
    ) -> None:
        self.queries, self.k, self.where, self.attributes, self.options = (
            queries,
            k,
            where,
            attributes,
            options,
        )


class Facts(NamedTuple):
    dim: int
    metric: str
    id_kind: str | None
    id_range: tuple[Any, Any] | None  # The least and the greatest
    rows: int
    attribute_types: dict[str, str]
    options: tuple[str, ...]  # Those that only some kinds of search take
    checksums: object  # Of its source
    column_names: Names
    has_padding_ids: list[bool]  # One for each of `PADDING_IDS`


class Shard:
    """If Dask moves or spills it, it opens again on the adapter of the worker that has it then.

    Dask unpickles it outside any task, where the worker is unknown, so it stays bytes until its first use.
    """

    def __init__(self, contents: Index | bytes, placement: Placement, checksums: object) -> None:
        self._contents, self._placement, self._checksums = contents, placement, checksums
        self._opening = ForkSafeLock()

    @property
    def _index(self) -> Any:
        with self._opening.lock:
            if isinstance(self._contents, bytes):
                self._contents = load_bytes(self._contents, self._placement.here())
            return self._contents

    @staticmethod
    def built(
        vectors: Any, ids: Any, attributes: Columns, first: int, placement: Placement, recipe: Recipe
    ) -> Shard:
        index = KINDS[recipe.kind](vectors.shape[1], device=placement.here(), **recipe.options)
        try:
            getattr(index, "build", index.add)(vectors, ids, attributes=attributes)
            if recipe.recall is not None:
                index.tune(recipe.recall)
        except InputError as error:
            raise InputError(f"In the shard that starts at row {first:,}, {error}") from None
        return Shard(index, placement, zlib.crc32(np.ascontiguousarray(vectors).view(np.uint8).data))

    @staticmethod
    def loaded(path: str, placement: Placement) -> Shard:
        index = load_index(path, device=placement.here())
        with zipfile.ZipFile(path) as archive:
            return Shard(index, placement, [each.CRC for each in archive.infolist()])

    def facts(self) -> Facts:
        index, ids = self._index, self.ids()
        kind, ends = None, None
        if len(ids):
            kind, ends = "strings" if ids.dtype == object else "integers", (ids.min(), ids.max())
        options = tuple(name for name in ("nprobe", "rescore") if hasattr(index, name))
        return Facts(
            index.dim,
            index.metric,
            kind,
            ends,
            len(ids),
            index.attribute_types,
            options,
            self._checksums,
            index._table.ids.column_names,
            [an_id in index for an_id in PADDING_IDS],
        )

    def ids(self) -> Ids:
        ids: Ids = self._index.ids
        return ids

    def device(self) -> str:
        device = self._index.device
        if isinstance(device, str) or device.info.position is None:
            return str(device)
        return f"{device}, adapter {device.info.position}"  # A host's cards often have one name.

    def _checked(self, checksums: object) -> Any:
        if checksums != self._checksums:
            raise StateError("A lost shard was made again, but its source has changed. Make a new index.")
        return self._index

    def search(self, asked: Search, checksums: object) -> Neighbors:
        index = self._checked(checksums)
        types = index.attribute_types
        if absent := [name for name in asked.attributes if name not in types]:
            index.set_attributes([], dict.fromkeys(absent))
        own = {name: value for name, value in asked.options.items() if hasattr(index, name)}
        if "nprobe" in own:  # Shards differ in their count of lists.
            own["nprobe"] = min(own["nprobe"], index.n_list)
        found: Neighbors = index.search(asked.queries, asked.k, where=asked.where, **own)
        return found

    def get_attributes(self, ids: Ids, checksums: object) -> tuple[list[int], dict[str, Any]]:
        """Which of the ids it has, and their attributes."""
        index = self._checked(checksums)
        places = [i for i, each in enumerate(ids.tolist()) if each in index]
        return places, index.get_attributes(ids[places])

    def __reduce__(self) -> Any:
        contents = self._contents
        data = contents if isinstance(contents, bytes) else to_bytes(contents)
        return Shard, (data, self._placement, self._checksums)
