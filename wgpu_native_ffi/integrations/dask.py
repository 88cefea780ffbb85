"""One index over several GPUs or machines, on Dask's distributed scheduler.

This is the client's side. It holds a Dask future for each *shard*, an ordinary index over some of the rows
that stays on a worker. A search goes to every shard, and the client merges their results. shard.py has the
code that runs on the workers, and shard_call.py sees one call through to its shard.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._util.arrays import as_real_array
from .._util.blocks import split_evenly
from .._util.checks import checked_budget, checked_int, checked_option, checked_timeout, require_ordered
from .._util.closing import Closing, close_on_failure
from .._util.extras import requires_extra
from .._util.files import FilePath, checked_path
from .._util.ids import parse_padded_ids, require_padding
from .._util.labels import ColumnNames, column_names, require_same_columns, require_same_rows
from .._util.sizes import ceil_div
from ..compute.choice import DEVICE_NAMES
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, GpuTimeoutError, InputError, StateError
from ..search.request import Neighbors
from ..search.rows.attribute_input import CheckedColumns, as_attribute_columns, parse_column_choice
from ..search.rows.attributes import Columns, choose_names, take_rows
from ..search.rows.ids import check_first_ids, require_distinct
from ..search.rows.kinds import common_kind, public_kind
from ..search.rows.where import parse_wheres
from ..search.top_k import choose_padding_id
from ..search.vectors import as_scorable_matrix, parse_storage_dtype
from .shard import SHARD_CLASSES, Placement, Recipe, SearchArguments, Shard, ShardSummary
from .shard_call import ShardCall

with requires_extra("dask"):
    import dask.array
    import distributed


class ShardedIndex(Closing):
    """A read-only index whose rows are divided into shards, which stay on Dask's workers.

    Make one with `from_array` or `from_files`. Flat shards together answer as one flat index would. If a
    worker dies, either Dask rebuilds its shards from their source or the call raises: an answer is never
    partial.

    :param client: the ``distributed.Client`` to use. None means the current one.
    :param device: what each worker computes on. None assigns a host's GPUs to its workers in turn, and uses
        NumPy if there is none. ``"gpu"`` insists on a GPU, ``"webgpu"`` also accepts a software adapter, and
        ``"cpu"`` is NumPy.
    :param vram_budget: the most GPU memory that each worker may use, in bytes.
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
        if device is not None and (not isinstance(device, str) or device not in DEVICE_NAMES):
            raise InputError(f'device must be "gpu", "webgpu", "cpu" or None, not {device!r}.')
        budget = None if vram_budget is None else checked_budget(vram_budget)
        self._timeout = checked_timeout(timeout)
        self._client = client or distributed.default_client()
        self._shards: list[Any] | None = []  # A Dask future for each shard, or None once the index is closed.
        self._column_names: ColumnNames = None

        worker_infos = self._client.scheduler_info(n_workers=-1)["workers"]  # -1 asks for all the workers.
        self._worker_addresses: list[str] = sorted(worker_infos)
        if not self._worker_addresses:
            raise StateError("The cluster has no workers. Start some, and call client.wait_for_workers.")
        ranks = _rank_within_hosts(worker_infos[address] for address in self._worker_addresses)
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
        """Cut an array into shards of consecutive rows, and build an index of each on the workers.

        :param vectors: a 2-D Dask array, or any other 2-D array.
        :param ids: an id for each row. None numbers the rows from 0.
        :param metric: how vectors are compared, as for `FlatIndex`.
        :param dtype: the type in which vectors are stored, as for `FlatIndex`.
        :param shards: the number of shards. None makes one for each worker.
        :param attributes: the rows' attributes, as for `FlatIndex.add`. They pass through the client.
        :param kind: the kind of index that each shard is: ``"flat"``, ``"ivf"`` or ``"quantized"``. Each
            shard is trained on its own rows.
        :param index_options: more arguments for that kind of index, such as ``n_list`` or ``bits``.
        :param recall: the recall to tune each shard to. None leaves the shards untuned.
        :param options: the arguments of `ShardedIndex`, such as ``client`` and ``device``.
        :returns: the index, once every shard is built.
        """
        common_options = {
            "metric": Metric.from_name(metric).name.lower(),
            "dtype": parse_storage_dtype(dtype),
        }
        recipe = Recipe(
            checked_option("kind", kind, SHARD_CLASSES), common_options | dict(index_options or {}), recall
        )
        if kind == "flat" and recall is not None:
            raise InputError('recall is for the kinds "ivf" and "quantized". Flat shards are exact.')
        index = cls(**options)

        array = _as_dask_array(vectors)
        row_count = len(array)
        shard_count = len(index._worker_addresses) if shards is None else checked_int("shards", shards, 1)
        columns = as_attribute_columns(attributes, row_count)
        if ids is None:
            all_ids: Any = range(row_count)
            require_same_rows(None, ids, vectors, attributes)
        else:
            all_ids = check_first_ids(ids, row_count)
            require_same_rows(np.asarray(all_ids), ids, vectors, attributes)
        index._column_names = column_names(vectors)

        with close_on_failure(index):
            index._start_shards(_build_tasks(array, all_ids, columns, shard_count, index._placement, recipe))
        return index

    @classmethod
    def from_files(cls, paths: Iterable[FilePath], **options: Any) -> Self:
        """Load saved indexes on the workers, each as one shard.

        No two files may share an id. In a search, ties go to the earlier file.

        :param paths: the files, which every worker must be able to read.
        :param options: the arguments of `ShardedIndex`, such as ``client`` and ``device``.
        :returns: the index, once every shard is loaded.
        :raises InputError: if the files share an id, or differ in dimension, metric or an attribute's type.
        """
        names = []
        if isinstance(paths, Iterable) and not isinstance(paths, str | bytes):
            names = [checked_path(path) for path in paths]
        if not names:
            raise InputError(f"paths must be a list of one or more files, not {paths!r}.")

        index = cls(**options)
        load_shard = dask.delayed(Shard.load, pure=False)
        placement = _as_literal(index._placement)
        with close_on_failure(index):
            summaries = index._start_shards(load_shard(name, placement) for name in names)
            index._require_distinct_ids(summaries)
        return index

    def _start_shards(self, tasks: Iterable[Any]) -> list[ShardSummary]:
        """Run the delayed tasks that make the shards, on the workers in turn. Return their summaries."""
        # Other workers are allowed, so that Dask can rebuild a shard elsewhere if its worker dies.
        self._shards = [
            self._client.compute(task, workers=[address], allow_other_workers=True)
            for task, address in zip(tasks, cycle(self._worker_addresses), strict=False)
        ]
        for shard in self._shards:
            with self._translate_timeout():
                # This call only waits for the shard. distributed.wait would need a default client.
                shard.exception(self._timeout)

        summaries = self._ask(Shard.summarize)  # If making a shard has failed, this raises its error.
        self._merge_summaries(summaries)
        return summaries

    def _merge_summaries(self, summaries: list[ShardSummary]) -> None:
        """Check that the shards fit together, and record what the client needs to know about the whole."""
        for field in ("dim", "metric", "id_kind"):
            values = {getattr(summary, field) for summary in summaries} - {None}
            if len(values) > 1:
                raise InputError(f"The shards differ in their {field.replace('_', ' ')}: {sorted(values)}.")

        kinds: dict[str, str] = {}
        for summary in summaries:
            for name, kind in summary.attribute_kinds.items():
                kinds[name] = common_kind(name, kinds.get(name, kind), kind)
        self.attribute_types = {name: public_kind(kind) for name, kind in kinds.items()}

        for summary in summaries:
            require_same_columns("A shard", summary.column_names, self._column_names)
            if not self._column_names:
                self._column_names = summary.column_names

        self.dim = summaries[0].dim
        self.metric = summaries[0].metric
        self._count = sum(summary.row_count for summary in summaries)
        self._checksums = [summary.checksums for summary in summaries]
        self._search_options = {name for summary in summaries for name in summary.search_options}
        # For each id that results can be padded with, whether a row of any shard has that id.
        self._is_padding_id_taken = np.any([summary.has_padding_ids for summary in summaries], axis=0)

    def _require_distinct_ids(self, summaries: list[ShardSummary]) -> None:
        """Raise if two shards share an id. The ids come to the client only if the shards' ranges overlap."""
        id_ranges = sorted(summary.id_range for summary in summaries if summary.id_range)
        ranges_overlap = any(greatest >= next_least for (_, greatest), (next_least, _) in pairwise(id_ranges))
        if not ranges_overlap:
            return

        all_ids = np.concatenate([ids for ids in self._ask(Shard.list_ids) if len(ids)])
        try:
            require_distinct(all_ids)
        except InputError as error:
            raise InputError(
                f"Two shards have the same id. {error} Add each file's rows under ids of their own."
            ) from None

    @contextmanager
    def _translate_timeout(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise GpuTimeoutError(f"A worker has not answered after {self._timeout:g} s.") from None

    def _ask(self, method: Any, *arguments: Any, per_shard: Sequence[Any] = ()) -> list[Any]:
        """Call a ``method`` of `Shard` on every shard's worker, and return the results in the shards' order.

        Every shard gets the ``arguments``. If ``per_shard`` is given, each also gets its own item of that.
        """
        if self._shards is None:
            raise StateError("The index is closed.")
        if not self._shards:
            raise StateError("The index has no shards. Make it with from_array or from_files.")

        holders = self._client.who_has(self._shards)
        with ExitStack() as stack, self._translate_timeout():
            calls = []
            for position, shard in enumerate(self._shards):
                shard_arguments = (*arguments, per_shard[position]) if per_shard else arguments
                call = stack.enter_context(ShardCall(self._client, shard, method, *shard_arguments))
                calls.append(call)
                call.submit_to(holders.get(shard.key, ()))
            return [call.result(self._timeout) for call in calls]

    def __len__(self) -> int:
        return self._count

    @property
    def devices(self) -> list[str]:
        """A description of the device that each shard is on at present."""
        return self._ask(Shard.describe_device)

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        where: Any = None,
        nprobe: int | None = None,
        rescore: int | None = None,
    ) -> Neighbors:
        """Find the k best rows for each query, by searching every shard and merging their results.

        :param queries: one query vector, or several, as for `FlatIndex.search`.
        :param k: how many neighbours to return for each query. If fewer rows qualify, all are returned.
        :param where: a filter on the attributes, or a list with one for each query, as for
            `FlatIndex.search`.
        :param nprobe: how many lists to search, as for `IvfIndex`. It goes to each shard that has lists.
        :param rescore: how many candidates get exact scores, as a multiple of k, as for `QuantizedIndex`. It
            goes to each quantized shard.
        :returns: a `Neighbors` with the scores and ids of each query's hits, best first.
        :raises GpuTimeoutError: if a worker does not answer in time.
        """
        metric = Metric.from_name(self.metric)
        k = checked_int("k", k)
        require_same_columns("queries", column_names(queries), self._column_names)
        query_matrix, is_single = as_scorable_matrix("queries", queries, self.dim, metric)
        options = self._check_search_options(nprobe=nprobe, rescore=rescore)
        parse_wheres(where)  # A malformed filter is refused here, rather than by every worker.

        arguments = SearchArguments(np.asarray(query_matrix), k, where, list(self.attribute_types), options)
        results = self._ask(Shard.search, arguments, per_shard=self._checksums)
        scores, ids = self._merge_results(results, k, metric, may_be_padded=isinstance(where, list | tuple))
        if is_single:
            return Neighbors(scores[0], ids[0])
        return Neighbors(scores, ids)

    def _check_search_options(self, **options: int | None) -> dict[str, int]:
        """Return the options that are not None. Raise if there is one that no shard takes."""
        checked = {name: checked_int(name, value) for name, value in options.items() if value is not None}
        unsupported = checked.keys() - self._search_options
        if unsupported:
            raise InputError(f"No shard of this index takes {min(unsupported)}.")
        return checked

    def _merge_results(
        self, results: list[Neighbors], k: int, metric: Metric, may_be_padded: bool
    ) -> tuple[Any, Any]:
        """Return the scores and ids of each query's top k among all shards. Ties go to the earlier shard.

        If each query has its own filter, the results ``may_be_padded`` to one width with infinite scores.
        """
        # Results without hits are left out, as an empty shard's ids may have another dtype than the others'.
        results_with_hits = [result for result in results if result.ids.shape[1] > 0]
        if results_with_hits:
            results = results_with_hits
        scores = np.concatenate([result.scores for result in results], axis=1)
        ids = np.concatenate([result.ids for result in results], axis=1)

        if may_be_padded:  # Padding sorts last, so this drops the columns in which no query has a hit.
            hit_counts = np.isfinite(scores).sum(axis=1)
            k = min(k, int(hit_counts.max(initial=0)))
        sort_keys = scores if metric.is_distance else -scores
        best = np.argsort(sort_keys, axis=1, kind="stable")[:, :k]
        scores = np.take_along_axis(scores, best, 1)
        ids = np.take_along_axis(ids, best, 1)

        # A shard pads with an integer id that it does not use itself, but that another shard may use.
        is_padding = np.isinf(scores)
        if ids.dtype != object and is_padding.any():
            ids[is_padding] = choose_padding_id(self._is_padding_id_taken)
        return scores, ids

    def get_attributes(self, ids: Any, *, columns: Any = None) -> dict[str, Any]:
        """Like `FlatIndex.get_attributes`, but the arrays always hold objects."""
        require_ordered("ids", ids)
        names = choose_names(self.attribute_types, parse_column_choice(columns))
        for name in names:
            checked_option("columns", name, self.attribute_types)
        # Only the shards know which ids exist, so ``check`` accepts all, and a missing id is reported below.
        all_ids, is_none, shape = parse_padded_ids(ids, count=len(self), check=lambda some_ids: None)
        places = np.flatnonzero(~is_none)
        wanted_ids = all_ids[places]
        arrays = {name: np.full(len(all_ids), None) for name in names}
        is_found = np.zeros(len(wanted_ids), bool)

        answers = self._ask(
            Shard.get_attributes, wanted_ids, np.array(names, object), per_shard=self._checksums
        )
        for positions, shard_arrays in answers:
            is_found[positions] = True
            for name, values in shard_arrays.items():
                arrays[name][places[positions]] = values
        require_padding(wanted_ids[~is_found])

        if shape != ():
            return {name: array.reshape(shape) for name, array in arrays.items()}
        if not is_found.all():  # A single id is never padding.
            raise KeyError(wanted_ids.item())
        return {name: array.item() for name, array in arrays.items()}

    def close(self) -> None:
        """Let the workers drop the shards."""
        shards = self._shards or []
        self._shards = None
        for shard in shards:
            shard.release()


def _rank_within_hosts(worker_infos: Iterable[dict[str, Any]]) -> dict[Any, int]:
    """Number the workers of each host from 0, and return those numbers by the worker's name."""
    workers_on_host: Counter[str] = Counter()
    ranks = {}
    for info in worker_infos:
        ranks[info["name"]] = workers_on_host[info["host"]]
        workers_on_host[info["host"]] += 1
    return ranks


def _as_dask_array(vectors: Any) -> Any:
    """Return the vectors as a 2-D Dask array of known, non-empty shape."""
    # A 2-D array may be lazy, so it is not converted on the client. A data frame or a list is.
    is_2d_array = len(getattr(vectors, "shape", ())) == 2 and not hasattr(vectors, "columns")
    array = dask.array.asarray(vectors if is_2d_array else as_real_array("vectors", vectors))
    # Dask gives an unknown size as NaN, which fails this comparison too.
    if array.ndim != 2 or not all(size > 0 for size in array.shape):
        raise DimensionMismatchError(
            f"vectors must have a known shape (n, dim), with both above 0, not {array.shape}."
        )
    return array


def _build_tasks(
    array: Any, ids: Any, columns: Columns, shard_count: int, placement: Placement, recipe: Recipe
) -> Iterator[Any]:
    """Yield a delayed call of `Shard.build` for each of up to ``shard_count`` nearly equal blocks of rows."""
    starts_and_sizes = list(split_evenly(len(array), ceil_div(len(array), shard_count)))
    block_sizes = tuple(size for _, size in starts_and_sizes)
    blocks = array.rechunk((block_sizes, -1)).to_delayed().ravel()  # -1 keeps each row in one chunk.

    build_shard = dask.delayed(Shard.build, pure=False)
    literal_placement = _as_literal(placement)
    literal_recipe = _as_literal(recipe)
    for block, (first_row, size) in zip(blocks, starts_and_sizes, strict=True):
        rows = slice(first_row, first_row + size)
        attributes = _as_literal(CheckedColumns(take_rows(columns, rows)))
        yield build_shard(block, ids[rows], attributes, first_row, literal_placement, literal_recipe)


def _as_literal(value: object) -> Any:
    """Wrap a task's argument, so that Dask does not look inside it for tasks and the names of tasks."""
    return dask.delayed(value, traverse=False, pure=False)
