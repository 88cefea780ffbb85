"""The part of a `ShardedIndex` that runs on Dask's workers, and its messages to and from the client.

A *shard* is an ordinary index over some of the rows. If its worker dies, Dask rebuilds it from its *source*:
a block of an array, or a file. The client remembers the checksums of each source and sends them with every
search, so that a shard whose source has changed in the meantime refuses to answer.
"""

from __future__ import annotations

import zipfile
import zlib
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from .._util.extras import requires_extra
from .._util.ids import PADDING_IDS, Ids
from .._util.labels import ColumnNames
from .._util.locks import ForkSafeLock
from ..compute.choice import DeviceChoice, checked_choice
from ..errors import DeviceRequestError, InputError, StateError
from ..search.files.loading import load_bytes, load_index, to_bytes
from ..search.flat import FlatIndex
from ..search.index import Index
from ..search.ivf import IvfIndex
from ..search.quantized import QuantizedIndex
from ..search.request import Neighbors
from ..search.rows.attributes import Columns, public_columns

with requires_extra("dask"):
    from distributed import get_worker

SHARD_CLASSES: dict[str, Any] = {"flat": FlatIndex, "ivf": IvfIndex, "quantized": QuantizedIndex}

_device_guard = ForkSafeLock()  # Held around `_open_device`, so that two threads cannot each open the device.


class Placement(NamedTuple):
    """The rule by which each worker chooses its device. The first two fields are `ShardedIndex`'s options."""

    device: str | None
    vram_budget: int | None
    ranks: dict[Any, int]  # Each worker's position among the workers of its host, by the worker's name.

    def worker_device(self) -> DeviceChoice:
        """Return the device of the worker that is running the current task."""
        with _device_guard.lock:
            choice = checked_choice(self.device)
            rank = self.ranks.get(get_worker().name, 0)  # A worker that has joined later has no rank.
            return _open_device(choice, self.vram_budget, rank)


@cache
def _open_device(choice: DeviceChoice, vram_budget: int | None, rank: int) -> DeviceChoice:
    """Open the GPU for the worker with this rank. A host's best GPUs are assigned to its workers in turn.

    The result is cached, so that the shards in one process share a device.
    """
    if choice == "cpu":
        return choice
    from ..gpu.device import Device
    from ..gpu.internal import DEVICE_TYPE_PREFERENCE, adapters

    usable = [adapter for adapter in adapters() if adapter.is_hardware or choice == "webgpu"]
    usable.sort(key=lambda adapter: DEVICE_TYPE_PREFERENCE.index(adapter.device_type))
    # Every back end lists the same cards again, so the turns are taken among the adapters of one back end.
    for _, group in groupby(usable, lambda adapter: (adapter.device_type, adapter.backend)):
        cards = list(group)
        with suppress(DeviceRequestError):
            return Device(cards[rank % len(cards)], vram_budget=vram_budget)
    # No GPU could be opened. Given the bare choice, the index warns or raises as it usually does.
    return choice


class Recipe(NamedTuple):
    """How to build a shard's index from its rows."""

    kind: str  # A key of `SHARD_CLASSES`.
    options: dict[str, Any]  # The keyword arguments for that class.
    recall: float | None  # The recall to tune the index to, if any.


class SearchArguments:
    """The arguments of one search, as they are sent to every shard.

    This is a plain class because Dask looks into tuples and dicts, and takes strings there for names of
    tasks.
    """

    def __init__(
        self, queries: Any, k: int, where: Any, attribute_names: list[str], options: dict[str, int]
    ) -> None:
        self.queries = queries
        self.k = k
        self.where = where
        self.attribute_names = attribute_names  # The attributes of all the shards together.
        self.options = options  # ``nprobe`` and ``rescore``, if they were given.


class ShardSummary(NamedTuple):
    """What a shard tells the client about itself, once it has been built or loaded."""

    dim: int
    metric: str
    id_kind: str | None  # "strings" or "integers", or None for an empty shard.
    id_range: tuple[Any, Any] | None  # The least and the greatest id, or None for an empty shard.
    row_count: int
    attribute_kinds: dict[str, str]  # Unlike their types, these tell aware datetimes from naive ones.
    search_options: tuple[str, ...]  # Which of ``nprobe`` and ``rescore`` the shard's index takes.
    checksums: object  # The checksums of the shard's source.
    column_names: ColumnNames
    has_padding_ids: list[bool]  # For each of `PADDING_IDS`, whether a row of the shard has that id.


class Shard:
    """One shard's index, on a worker. The client calls its public methods as Dask tasks.

    When Dask moves or spills a shard, it is pickled as the bytes of an index file. Dask unpickles it outside
    any task, where the worker is unknown. So it stays bytes until its first use, and then opens on the device
    of the worker that has it.
    """

    def __init__(self, contents: Index | bytes, placement: Placement, checksums: object) -> None:
        self._contents = contents
        self._placement = placement
        self._checksums = checksums
        self._opening = ForkSafeLock()  # Held while the bytes are turned into an index.

    @staticmethod
    def build(
        vectors: Any, ids: Any, attributes: Columns, first_row: int, placement: Placement, recipe: Recipe
    ) -> Shard:
        """Build a shard from a block of an array. ``first_row`` is where the block starts, for errors."""
        index_class = SHARD_CLASSES[recipe.kind]
        index = index_class(vectors.shape[1], device=placement.worker_device(), **recipe.options)
        try:
            if hasattr(index, "build"):  # An index with lists is trained on the rows first.
                index.build(vectors, ids, attributes=attributes)
            else:
                index.add(vectors, ids, attributes=attributes)
            if recipe.recall is not None:
                index.tune(recipe.recall)
        except InputError as error:
            raise InputError(f"In the shard that starts at row {first_row:,}, {error}") from None

        checksum = zlib.crc32(np.ascontiguousarray(vectors).view(np.uint8).data)
        return Shard(index, placement, checksum)

    @staticmethod
    def load(path: str, placement: Placement) -> Shard:
        """Load a shard from a saved index."""
        index = load_index(path, device=placement.worker_device())
        with zipfile.ZipFile(path) as archive:
            checksums = [member.CRC for member in archive.infolist()]
        return Shard(index, placement, checksums)

    def _open_index(self) -> Any:
        """Return the index, loading it first if the shard is still bytes."""
        with self._opening.lock:
            if isinstance(self._contents, bytes):
                self._contents = load_bytes(self._contents, self._placement.worker_device())
            return self._contents

    def _open_unchanged_index(self, expected_checksums: object) -> Any:
        """Return the index, or raise if its source is not the one that the client first saw."""
        if expected_checksums != self._checksums:
            raise StateError("A lost shard was made again, but its source has changed. Make a new index.")
        return self._open_index()

    def summarize(self) -> ShardSummary:
        index = self._open_index()
        ids = index.ids
        id_kind = None
        id_range = None
        if len(ids):
            id_kind = "strings" if ids.dtype == object else "integers"
            id_range = (ids.min(), ids.max())
        return ShardSummary(
            dim=index.dim,
            metric=index.metric,
            id_kind=id_kind,
            id_range=id_range,
            row_count=len(ids),
            attribute_kinds={
                name: column.kind for name, column in public_columns(index._table.ids.attributes).items()
            },
            search_options=tuple(name for name in ("nprobe", "rescore") if hasattr(index, name)),
            checksums=self._checksums,
            column_names=index._table.ids.column_names,
            has_padding_ids=[an_id in index for an_id in PADDING_IDS],
        )

    def list_ids(self) -> Ids:
        ids: Ids = self._open_index().ids
        return ids

    def describe_device(self) -> str:
        device = self._open_index().device
        if isinstance(device, str) or device.info.position is None:
            return str(device)
        return f"{device}, adapter {device.info.position}"  # A host's cards often have the same name.

    def search(self, arguments: SearchArguments, expected_checksums: object) -> Neighbors:
        """Return this shard's top k for each query."""
        index = self._open_unchanged_index(expected_checksums)

        # A filter may name an attribute that only other shards have. It is added here, with no value on any
        # row.
        attribute_types = index.attribute_types
        absent_names = [name for name in arguments.attribute_names if name not in attribute_types]
        if absent_names:
            index.set_attributes([], dict.fromkeys(absent_names))

        options = {name: value for name, value in arguments.options.items() if hasattr(index, name)}
        if "nprobe" in options:  # Shards differ in their number of lists.
            options["nprobe"] = min(options["nprobe"], index.n_list)
        neighbors: Neighbors = index.search(arguments.queries, arguments.k, where=arguments.where, **options)
        return neighbors

    def get_attributes(
        self, ids: Ids, names: Any, expected_checksums: object
    ) -> tuple[list[int], dict[str, Any]]:
        """Return the positions in ``ids`` of those that this shard has, and those rows' named attributes."""
        index = self._open_unchanged_index(expected_checksums)
        positions = [position for position, an_id in enumerate(ids.tolist()) if an_id in index]
        own_names = index.attribute_types.keys() & set(names)
        return positions, index.get_attributes(ids[positions], columns=own_names)

    def __reduce__(self) -> Any:
        contents = self._contents  # This is read once, as another thread may be opening the index.
        data = contents if isinstance(contents, bytes) else to_bytes(contents)
        return Shard, (data, self._placement, self._checksums)
