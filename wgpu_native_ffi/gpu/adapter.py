"""The GPUs of this machine. Pickles of an `AdapterInfo` may name this module."""

from .runtime.adapter import AdapterInfo, adapters

__all__ = ["AdapterInfo", "adapters"]
