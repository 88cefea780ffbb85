"""Unpickles indexes.

Every pickle of an index names `from_bytes` in this module, so that function must keep its module, its name
and its arguments.
"""

from typing import Any

from ..compute.choice import DeviceChoice
from ..search.files.loading import load_bytes


def from_bytes(data: bytes, device: DeviceChoice) -> Any:
    """Load an index on ``device`` from the contents of an index file."""
    return load_bytes(data, device)
