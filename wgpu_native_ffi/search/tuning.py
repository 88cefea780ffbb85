"""The engines' thresholds and block sizes. They decide speed and memory use, and never a search's result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..compute.engine import ComputeTuning


@dataclass(frozen=True)
class EngineTuning(ComputeTuning):
    """The settings by which an engine chooses between its paths, and cuts work into blocks.

    The defaults are those that measured best. Tests pass others, so that small inputs take every path.
    docs/architecture.md explains the strategies and the terms. "Values" counts rows times dimensions.
    """

    # The WebGPU engine

    # Called after each pass over the rows, with the strategy's name and the number of queries. An
    # assignment of k-means is reported too, with its number of rows.
    trace: Callable[[str, int], object] | None = None
    # Whether the device is fast at int8 dot products. With None, they are timed once.
    int8_is_fast: bool | None = None
    # The least work for `Screened`, as a fraction of one submission's. With less work the exact scan is
    # faster, because it has fewer dispatches.
    min_screened_work: float = 1 / 256
    # The least work for `QuantizedScan`, in the same unit and for the same reason.
    min_quantized_scan_work: float = 1 / 400
    # The fewest values for which an index keeps int8 codes. A smaller one is searched too quickly to gain.
    min_quantized_values: int = 2**24
    # The fewest values for which an index gains from a *prefix*: int8 codes of only the rows' leading
    # principal components.
    min_prefix_values: int = 2**27
    # One row that passes a prefix's screen costs as much as screening this many rows with int8 codes of all
    # dimensions. That includes all the rounds, and the retries.
    candidate_cost: float = 150
    # If not 0, a prefix with this many components is kept, and used for every search. A multiple of 16.
    forced_components: int = 0
    # The fewest centroids for which k-means screens. With fewer, float32 waits for memory anyway.
    min_screened_centroids: int = 256
    # The least product of rows, centroids and dimensions for which k-means gains from fitting a prefix.
    min_prefix_products: int = 2**38
    # The most queries in one screened batch. The host prepares a batch while the GPU works on the one before.
    max_screened_batch: int = 2048
    # The fewest queries for which a request's `first_row` saves more time than making a plan for it takes.
    min_skipping_batch: int = 512
    # The fewest values for which `knn_graph` gains from screening each pair once. See webgpu/sweep.py.
    min_swept_values: int = 2**27
    # The fewest queries for which IVF gains from searching their near lists first
    min_near_batch: int = 2048
    # How many candidates each query has space for, if memory allows, so that many duplicate rows fit.
    min_capacity: int = 8192
    # The most candidates that a quantized scan rescores for one query. With more, an exact scan is as fast.
    max_rescored: int = 2**15
    # The most hits for a query in one pass. Radix select reads k keys nine times, and a shader thread's loop
    # iterations must stay within `LOOP_BUDGET`, in compute/shapes.py.
    max_k: int = 2**17
    # A threshold that is estimated from a sample of the rows may turn out too strict to leave k hits. The
    # probability of that is kept under exp(-estimate_safety).
    estimate_safety: float = 12
    # How many hits make it worth starting one more host thread to sort them.
    sorted_per_thread: int = 2**17
    # The most bytes in one block of `knn`. A larger block would only delay the first search.
    max_streamed_bytes: int = 2**28
    # From this product of queries, rows and dimensions on, `knn` takes blocks that are large enough for a
    # prefix instead. The search is then long enough to pay for fitting that.
    min_long_search_products: int = 2**45

    # The NumPy engine

    # How many query-row scores are held at a time, which bounds a call's memory.
    block_pairs: int = 2**22

    # Quantized indexes

    # How many values are encoded at a time, while the originals of the same rows are written.
    encoded_values: int = 2**24
    # The fewest queries in a batch that the host rescores while the engine searches the next batch.
    min_rescored_batch: int = 1024
    # How many values of the originals one thread gathers at a time. With fewer, threads contend for the GIL.
    rescored_values: int = 2**20

    # All indexes

    # The most queries between two reports of progress.
    max_progress_step: int = 8192
    # The fewest rows in which large groups of equal rows are looked for. See rows/copies.py.
    min_thinned_rows: int = 2**12
    # A filter that allows at most this share of the rows is searched as a list of them, instead of a mask.
    max_listed_share: float = 1 / 16
    # The fewest rows in the sample from which k-means draws its seeds. See kmeans/seeding.py.
    min_seeding_sample: int = 2**15


DEFAULT_TUNING = EngineTuning()
