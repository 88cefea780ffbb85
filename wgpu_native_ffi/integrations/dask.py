"""One index over several GPUs or machines, on Dask's distributed scheduler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._util.arrays import real_array
from .._util.blocks import pieces
from .._util.checks import checked_budget, checked_timeout, one_of, require_ordered, whole_number
from .._util.closing import Closing, closed_on_failure
from .._util.extras import needing
from .._util.files import Path, checked_path
from .._util.ids import existing_ids
from .._util.labels import Names, column_names, require_same_columns, require_same_rows
from .._util.sizes import ceil_div
from ..compute.choice import NAMES
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, GpuTimeoutError, InputError, StateError
from ..search.request import Neighbors
from ..search.rows.attribute_input import checked_columns
from ..search.rows.attributes import common_kind, taken
from ..search.rows.ids import first_ids, require_distinct
from ..search.rows.where import parsed_each
from ..search.top_k import padding_id
from ..search.vectors import checked_vectors, stored_dtype
from .shard import KINDS, Facts, Placement, Recipe, Search, Shard
from .shard_call import ShardCall

with needing("dask"):
    import dask.array
    import distributed


class ShardedIndex(Closing):
    """Shards that stay on Dask's workers. Flat ones together answer as one flat index would.

    Make one with `from_array` or `from_files`. If a worker dies, Dask makes its shards again from their
    source, or the call raises: an answer is never partial.

    :param client: a ``distributed.Client``; by default the current one.
    :param device: None gives each worker of a host its own GPU, in turn, or NumPy if there is none. ``"gpu"``
        insists on one, ``"webgpu"`` accepts a software adapter, and ``"cpu"`` is NumPy.
    :param vram_budget: for each worker.
    :param timeout: the most seconds to wait for a worker.
    """

    def __init__(
        self,
        client: Any = None,
        *,
        device: str | None = None,
        vram_budget: int | None = None,
        timeout: float = 600,
    ) -> None:
        if device is not None and (not isinstance(device, str) or device not in NAMES):
            raise InputError(f'device must be "gpu", "webgpu", "cpu" or None, not {device!r}.')
        budget = None if vram_budget is None else checked_budget(vram_budget)
        self._timeout, self._client = checked_timeout(timeout), client or distributed.default_client()
        self._shards: list[Any] | None = []
        self._column_names: Names = None
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self._workers: list[str] = sorted(workers)
        if not self._workers:
            raise StateError("The cluster has no workers. Start some, and call client.wait_for_workers.")
        seen: Counter[str] = Counter()
        ranks = {}
        for address in self._workers:
            name, host = workers[address]["name"], workers[address]["host"]
            ranks[name], seen[host] = seen[host], seen[host] + 1
        self._placement = Placement(device, budget, ranks)

    @classmethod
    def from_array(
        cls,
        vectors: Any,
        ids: Any = None,
        *,
        metric: str = "euclidean",
        dtype: DTypeLike = "float32",
        shards: int | None = None,
        attributes: Any = None,
        kind: str = "flat",
        index_options: Mapping[str, Any] | None = None,
        recall: float | None = None,
        **options: Any,
    ) -> Self:
        """From a 2-D Dask array, cut into so many ``shards``: by default one for each worker.

        :param vectors: a 2-D Dask array, or any other.
        :param ids: one for each row. None numbers them.
        :param metric: as for `FlatIndex`.
        :param dtype: as for `FlatIndex`.
        :param shards: how many.
        :param attributes: as for `FlatIndex.add`. They pass through the client.
        :param kind: of each shard: ``"flat"``, ``"ivf"`` or ``"quantized"``. Each trains on its own rows.
        :param index_options: for that class, such as ``n_list`` or ``bits``.
        :param recall: if given, each shard is tuned to it.
        :param options: the constructor's.
        :returns: the index, once every shard is built.
        """
        settings = {"metric": Metric.named(metric).name.lower(), "dtype": stored_dtype(dtype)}
        recipe = Recipe(one_of("kind", kind, KINDS), settings | dict(index_options or {}), recall)
        if kind == "flat" and recall is not None:
            raise InputError('recall is for the kinds "ivf" and "quantized". Flat shards are exact.')
        is_lazy = len(getattr(vectors, "shape", ())) == 2 and not hasattr(vectors, "columns")
        index, array = (
            cls(**options),
            dask.array.asarray(vectors if is_lazy else real_array("vectors", vectors)),
        )
        if array.ndim != 2 or not all(size > 0 for size in array.shape):
            raise DimensionMismatchError(
                f"vectors must have a known shape (n, dim), with both above 0, not {array.shape}."
            )
        count = len(index._workers) if shards is None else whole_number("shards", shards, 1)
        parts = list(pieces(len(array), ceil_div(len(array), count)))
        every = range(len(array)) if ids is None else first_ids(ids, len(array))
        require_same_rows(None if ids is None else np.asarray(every), ids, vectors, attributes)
        index._column_names = column_names(vectors)
        blocks = array.rechunk((tuple(size for _, size in parts), -1)).to_delayed().ravel()
        build = dask.delayed(Shard.built, pure=False)
        others, columns = (
            [*map(_as_it_is, (index._placement, recipe))],
            checked_columns(attributes, len(array)),
        )

        def own_columns(rows: slice) -> Any:
            return _as_it_is(taken(columns, rows))

        with closed_on_failure(index):
            index._hold(
                build(
                    block,
                    every[first : first + size],
                    own_columns(slice(first, first + size)),
                    first,
                    *others,
                )
                for block, (first, size) in zip(blocks, parts, strict=True)
            )
        return index

    @classmethod
    def from_files(cls, paths: Iterable[Path], **options: Any) -> Self:
        """From saved indexes that every worker can read, whose ids differ. Ties go to the earlier file.

        :param paths: the files.
        :param options: the constructor's.
        :returns: the index, once every shard is loaded.
        :raises InputError: if they share an id, or differ in dimension, metric or an attribute's type.
        """
        is_list = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
        if not (names := [*map(checked_path, paths)] if is_list else []):
            raise InputError(f"paths must be a list of one or more files, not {paths!r}.")
        index = cls(**options)
        load = dask.delayed(Shard.loaded, pure=False)
        placement = _as_it_is(index._placement)
        with closed_on_failure(index):
            index._require_distinct_ids(index._hold(load(name, placement) for name in names))
        return index

    def _hold(self, recipes: Iterable[Any]) -> list[Facts]:
        self._shards = [
            self._client.compute(recipe, workers=[worker], allow_other_workers=True)
            for recipe, worker in zip(recipes, cycle(self._workers), strict=False)
        ]
        for shard in self._shards:
            with self._waiting():
                shard.exception(self._timeout)  # This waits. distributed.wait would need a default client.
        facts = self._ask(Shard.facts)
        for name in ("dim", "metric", "id_kind"):
            if len(values := {getattr(each, name) for each in facts} - {None}) > 1:
                raise InputError(f"The shards differ in their {name.replace('_', ' ')}: {sorted(values)}.")
        self.attribute_types: dict[str, str] = {}
        for name, own in (pair for each in facts for pair in each.attribute_types.items()):
            self.attribute_types[name] = common_kind(name, self.attribute_types.get(name, own), own)
        for shard in facts:
            require_same_columns("A shard", shard.column_names, self._column_names)
            self._column_names = self._column_names or shard.column_names
        self._has_padding_ids = np.any([shard.has_padding_ids for shard in facts], axis=0)
        self._options = {name for each in facts for name in each.options}
        self.dim, self.metric = facts[0].dim, facts[0].metric
        self._checksums, self._count = [each.checksums for each in facts], sum(each.rows for each in facts)
        return facts

    def _require_distinct_ids(self, facts: list[Facts]) -> None:
        """The ids come to the client only if the shards' ranges overlap."""
        ranges = sorted(each.id_range for each in facts if each.id_range)
        if any(before[1] >= after[0] for before, after in pairwise(ranges)):
            every = np.concatenate([ids for ids in self._ask(Shard.ids) if len(ids)])
            try:
                require_distinct(every)
            except InputError as error:
                raise InputError(
                    f"Two shards have the same id. {error} Add each file's rows under ids of their own."
                ) from None

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise GpuTimeoutError(f"A worker has not answered after {self._timeout:g} s.") from None

    def _ask(self, question: Any, *arguments: Any, each_own: Sequence[Any] = ()) -> list[Any]:
        """Each shard's answer, from the worker that holds it."""
        if not self._shards:
            raise StateError(
                "The index is closed." if self._shards is None else "Use from_array or from_files."
            )
        holders = self._client.who_has(self._shards)
        with ExitStack() as stack, self._waiting():
            calls = []
            for i, shard in enumerate(self._shards):
                call = ShardCall(self._client, shard, question, *arguments, *each_own[i : i + 1])
                calls.append(stack.enter_context(call))
                call.follow(holders.get(shard.key, ()))
            return [call.result(self._timeout) for call in calls]

    def __len__(self) -> int:
        return self._count

    @property
    def devices(self) -> list[str]:
        """Where each shard is now, in words."""
        return self._ask(Shard.device)

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        where: Any = None,
        nprobe: int | None = None,
        rescore: int | None = None,
    ) -> Neighbors:
        """Like `FlatIndex.search`. ``nprobe`` and ``rescore`` go to each shard that takes them.

        :param nprobe: as for `IvfIndex`.
        :param rescore: as for `QuantizedIndex`.
        :raises GpuTimeoutError: if a worker does not answer in time.
        """
        metric, k = Metric.named(self.metric), whole_number("k", k)
        require_same_columns("queries", column_names(queries), self._column_names)
        array, single = checked_vectors("queries", queries, self.dim, metric)
        given = {"nprobe": nprobe, "rescore": rescore}
        options = {name: whole_number(name, value) for name, value in given.items() if value is not None}
        if unused := options.keys() - self._options:
            raise InputError(f"No shard of this index takes {min(unused)}.")
        parsed_each(where)  # It is refused here, rather than by every worker.
        asked = Search(np.asarray(array), k, where, [*self.attribute_types], options)
        found = self._ask(Shard.search, asked, each_own=self._checksums)
        found = [each for each in found if each.ids.shape[1]] or found  # An empty shard's ids have no kind.
        scores, ids = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
        if isinstance(where, list | tuple):  # Padding sorts last.
            k = min(k, int(np.isfinite(scores).sum(axis=1).max(initial=0)))
        order = np.argsort(scores if metric.is_distance else -scores, axis=1, kind="stable")[:, :k]
        scores, ids = np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)
        if ids.dtype != object and np.isinf(scores).any():  # A shard knows only its own ids.
            ids[np.isinf(scores)] = padding_id(self._has_padding_ids)
        return Neighbors(scores[0], ids[0]) if single else Neighbors(scores, ids)

    def get_attributes(self, ids: Any) -> dict[str, Any]:
        """Like `FlatIndex.get_attributes`, but the arrays always hold objects."""
        require_ordered("ids", ids)
        wanted, shape = existing_ids(ids, len(self), lambda part: None)
        columns, is_found = (
            {name: np.full(len(wanted), None) for name in self.attribute_types},
            np.zeros(len(wanted), bool),
        )
        for places, own in self._ask(Shard.get_attributes, wanted, each_own=self._checksums):
            is_found[places] = True
            for name, values in own.items():
                columns[name][places] = values
        if not is_found.all():
            raise KeyError(wanted.item(is_found.argmin()))
        return {name: each.reshape(shape) if shape else each.item() for name, each in columns.items()}

    def close(self) -> None:
        """Let the workers drop the shards."""
        shards, self._shards = self._shards, None
        for shard in shards or ():
            shard.release()


def _as_it_is(value: object) -> Any:
    """Dask would otherwise look inside it for tasks, and for the names of tasks."""
    return dask.delayed(value, traverse=False, pure=False)
