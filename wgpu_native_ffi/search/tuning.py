"""The engines' thresholds and block sizes. They decide speed and memory, and never a search's result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..compute.engine import ComputeTuning


@dataclass(frozen=True)
class EngineTuning(ComputeTuning):
    """The defaults measured best. Tests pass others to an engine, so that small inputs take every path."""

    # WebGPU
    trace: Callable[[str, int], object] | None = None  # Gets the strategy and the queries of each pass
    int8_is_fast: bool | None = None  # None times it.
    # Below these fractions of a submission's work, the exact scan wins, as it has fewer dispatches.
    min_screened_work: float = 1 / 256
    min_quantized_scan_work: float = 1 / 400
    min_quantized_values: int = 2**24  # A smaller index is searched too quickly to gain from codes.
    min_prefix_values: int = 2**27  # Nor does one below this gain from principal components.
    # A prefix's candidate costs as much as this many rows of a full tile: in all rounds, with the retries.
    candidate_cost: float = 150
    forced_components: int = 0  # A multiple of 16: so many are kept, and used for every search.
    max_screened_batch: int = 2048  # The host prepares one batch while the GPU works on the one before.
    min_capacity: int = 8192  # Candidates a query, if memory allows, so that many duplicates fit
    max_rescored: int = 2**15  # A quantized scan that lets more rows through is no faster than an exact one.
    max_k: int = 2**17  # For one pass. Radix select reads k keys nine times, within the loop budget.
    estimate_safety: float = 12  # An estimated threshold fails with a chance under exp(-this).
    sorted_per_thread: int = 2**17  # So many hits are worth a thread to sort them.
    max_streamed_bytes: int = 2**28  # In one block of `knn`. A larger one only delays the first search.

    block_pairs: int = 2**22  # The scores that NumPy holds at a time, which bounds a call's memory

    # Quantized rows
    encoded_values: int = 2**24  # At a time, while the originals of the same rows are written
    min_rescored_batch: int = 1024  # Queries that the host rescores while the engine searches the next
    rescored_values: int = 2**20  # That one thread gathers at a time. Fewer would fight over the GIL.

    # Indexes
    max_progress_step: int = 8192  # Queries between two reports
    max_listed_share: float = 1 / 16  # A filter that allows at most this share is searched as a list.
    min_seeded_rows: int = 2**15  # See kmeans/training.py.


DEFAULT_TUNING = EngineTuning()
