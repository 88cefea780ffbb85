"""Python text to and from ``WGPUStringView``."""

from __future__ import annotations

from typing import Any

from . import ffi, lib


def from_view(view: Any) -> str:
    if not view.data:
        return ""
    raw = ffi.string(view.data) if view.length == lib.WGPU_STRLEN else ffi.unpack(view.data, view.length)
    return str(raw, "utf-8", "replace")


def to_view(text: str, keep: list[Any]) -> dict[str, Any]:
    """An initialiser for a view of ``text``. It is valid for as long as the list ``keep`` lives."""
    raw = text.encode()
    keep.append(ffi.new("char[]", raw))
    return {"data": keep[-1], "length": len(raw)}
