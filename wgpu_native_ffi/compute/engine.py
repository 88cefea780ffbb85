"""Defines what the array operations ask of an engine.

An engine is what computes, and there are two: NumPy (cpu.py), and a WebGPU device (webgpu.py). An engine
trusts its input, which the public calls have checked.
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
Indices: TypeAlias = NDArray[np.intp]  # The positions of rows, queries or slots.
ArrayOrBuffer: TypeAlias = "NDArray[Any] | Buffer"


@dataclass(frozen=True)
class ComputeTuning:
    """Settings that decide speed and memory. Tests change them, so that small inputs take every path."""

    # The most multiply-adds in one submission to the GPU. None derives this from the GPU's measured speed.
    submission_work: int | None = None
    # Whether the shaders must suit FXC, Direct3D's old and slow compiler. None asks the device.
    may_use_fxc: bool | None = None
    block_values: int = 2**24  # The most values in one of NumPy's temporary arrays.


class ComputeEngine(ABC):
    """The interface of an engine. Each operation writes its result to ``out``.

    No operand is empty. Arrays have any real dtype and layout. Buffers hold float32 or float16.
    """

    device: Device | str  # This is "cpu" for the NumPy engine.

    @abstractmethod
    def require_usable(self) -> None:
        """Raise if the device is closed or lost, or was inherited through fork. This takes no lock."""

    @abstractmethod
    def convert(self, values: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        """Convert float32 to float16, or back. The arguments are both arrays or both buffers."""

    @abstractmethod
    def norms(self, vectors: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        """Compute norms along the last axis. The arguments are both arrays or both buffers."""

    @abstractmethod
    def scores(
        self,
        queries: ArrayOrBuffer,
        rows: ArrayOrBuffer,
        metric: Metric,
        out: ArrayOrBuffer,
        by_columns: bool = False,
    ) -> None:
        """Put the score of query i against row j in ``out[i, j]``.

        With ``by_columns``, the vectors are the columns of ``rows``. Only the dot metric supports that.
        """

    @abstractmethod
    def products(self, a: ArrayOrBuffer, b: ArrayOrBuffer, out: ArrayOrBuffer, by_columns: bool) -> None:
        """Put in ``out[i]`` the dot products of the rows of ``a[i]`` with the rows of ``b[i]``.

        With ``by_columns``, they are with the columns of ``b[i]``. An operand that holds only one matrix
        serves every i.
        """
