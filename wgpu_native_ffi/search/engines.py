"""Turns a user's ``device=`` option into a search engine, and an engine back into such an option."""

from __future__ import annotations

from ..compute.choice import DeviceChoice, choose_device
from ..compute.engine import ComputeEngine
from .cpu import NumpyEngine
from .protocol import Engine


def engine_for(device: DeviceChoice, *operands: object) -> Engine:
    """Return the search engine for a ``device=`` option, which may also be an engine itself.

    If ``device`` is None and any of the ``operands`` is a `Buffer`, the first such buffer's device is used.
    """
    chosen = choose_device(device, *operands)
    if isinstance(chosen, ComputeEngine):
        assert isinstance(chosen, Engine)
        return chosen
    if isinstance(chosen, str):  # The only string that can be chosen is "cpu".
        return NumpyEngine()

    # This import loads wgpu-native, which the NumPy engine must be able to do without.
    from .webgpu import WebGpuEngine

    return WebGpuEngine(chosen)


def portable_device_option(engine: Engine) -> str | None:
    """Return the ``device=`` that gives a similar engine in another process, for a pickle.

    A hardware GPU becomes None, so that a process without a GPU falls back to NumPy.
    """
    device = engine.device
    if isinstance(device, str):
        return device
    return None if device.info.is_hardware else "webgpu"
