"""Whether there is an adapter. Importing this does not load the library, which may be what is missing."""

from ..errors import GpuError


def is_available(*, hardware: bool = False) -> bool:
    """Is there a WebGPU adapter? It never raises.

    :param hardware: if set, a software adapter does not count.
    :returns: True if there is one.
    """
    try:
        from .runtime.adapter import adapters

        return any(info.is_hardware or not hardware for info in adapters())
    except GpuError:
        return False
