"""Find out whether the machine has a WebGPU adapter.

Importing this module does not load wgpu-native, because the library itself may be what is missing.
"""

from ..errors import GpuError


def is_available(*, hardware: bool = False) -> bool:
    """Return whether there is a WebGPU adapter. This never raises.

    :param hardware: if True, a software adapter does not count.
    :returns: True if there is an adapter.
    """
    try:
        from .runtime.adapter import adapters

        return any(info.is_hardware or not hardware for info in adapters())
    except GpuError:
        return False
