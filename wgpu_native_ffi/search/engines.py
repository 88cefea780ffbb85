"""Finding the search engine for a ``device=``."""

from __future__ import annotations

from ..compute.choice import DeviceChoice, choose_device
from ..compute.engine import ComputeEngine
from .cpu import NumpyEngine
from .protocol import Engine


def engine_for(device: DeviceChoice, *operands: object) -> Engine:
    """Without a ``device``, the work runs where the first Buffer among the ``operands`` is."""
    chosen = choose_device(device, *operands)
    if isinstance(chosen, ComputeEngine):
        assert isinstance(chosen, Engine)
        return chosen
    if isinstance(chosen, str):
        return NumpyEngine()

    from .webgpu import WebGpuEngine  # This loads wgpu-native, which the NumPy engine does without.

    return WebGpuEngine(chosen)


def portable_choice(engine: Engine) -> str | None:
    """Return the ``device=`` that gives a like engine in another process, which may have no GPU."""
    device = engine.device
    if isinstance(device, str):
        return device
    return None if device.info.is_hardware else "webgpu"
