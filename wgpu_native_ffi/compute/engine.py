"""What the array operations ask of an engine. There are two engines: NumPy, and a WebGPU device.

An engine trusts its input, which the public calls have checked.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .metrics import Metric

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.device import Device

Vectors: TypeAlias = NDArray[np.float32]
Numbers: TypeAlias = NDArray[np.intp]  # Of rows, queries or slots
Data: TypeAlias = "NDArray[Any] | Buffer"


@dataclass(frozen=True)
class ComputeTuning:
    """Sizes that decide speed and memory. Tests pass others, so that small inputs take every path."""

    submission_work: int | None = None  # Multiply-adds in one submission. None follows the GPU's speed.
    may_use_fxc: bool | None = None  # None asks the device whether Direct3D's old compiler may be in use.
    block_values: int = 2**24  # The values in one of NumPy's temporary arrays


class ComputeEngine(ABC):
    """Each operation fills ``out``, and none of its operands is empty.

    Arrays have any real dtype and layout. Buffers hold float32 or float16.
    """

    device: Device | str  # "cpu" for NumPy

    @abstractmethod
    def require_usable(self) -> None:
        """Raise if the device is closed or lost, or was inherited through fork. This takes no lock."""

    @abstractmethod
    def convert(self, values: Data, out: Data) -> None:
        """Convert float32 to float16, or back. Both are arrays, or both are buffers."""

    @abstractmethod
    def norms(self, vectors: Data, out: Data) -> None:
        """Compute norms along the last axis. Both are arrays, or both are buffers."""

    @abstractmethod
    def scores(self, queries: Data, rows: Data, metric: Metric, out: Data, by_columns: bool = False) -> None:
        """Score each query with each row. ``by_columns`` takes the columns of ``rows``, for dot only."""
