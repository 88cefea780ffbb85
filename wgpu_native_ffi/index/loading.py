"""Every pickle of an index names `from_bytes` in this module, so it keeps its place and its arguments."""

from typing import Any

from ..compute.choice import DeviceChoice
from ..search.files.loading import load_bytes


def from_bytes(data: bytes, device: DeviceChoice) -> Any:
    return load_bytes(data, device)
