"""Limits and features: their Python names, and what a device asks for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._util.checks import whole_number
from ...errors import DeviceRequestError, InputError
from ...native import ffi, lib

# Adapters list experimental features that cannot be requested, so the default is a list of known ones.
USABLE_FEATURES = frozenset(
    {
        "float32-filterable",
        "immediates",
        "shader-f16",
        "subgroup",
        "texture-adapter-specific-format-features",
        "timestamp-query",
    }
)


def _words(name: str, separator: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z]|\d+D$)|(?<=[A-Z\d])(?=[A-Z][a-z])", separator, name).lower()


_LIMIT_FIELDS = {
    _words(field, "_"): field for field, _ in ffi.typeof("WGPULimits").fields if field != "nextInChain"
}
_FEATURE_CODES = {
    _words(name.partition("_")[2], "-"): code
    for enum in ("WGPUFeatureName", "WGPUNativeFeature")
    for name, code in ffi.typeof(enum).relements.items()
    if not name.endswith("Force32")
}


def read_limits(getter: Callable[..., int], handle: Any) -> dict[str, int]:
    native = ffi.new("WGPULimits *")
    if getter(handle, native) != lib.WGPUStatus_Success:
        raise DeviceRequestError("wgpu-native could not report the limits.")
    limits = {name: getattr(native, field) for name, field in _LIMIT_FIELDS.items()}
    # Asked for, the largest u32 would mean "undefined" and give the default.
    return {name: value - (value == lib.WGPU_LIMIT_U32_UNDEFINED) for name, value in limits.items()}


def read_features(getter: Callable[..., None], handle: Any) -> frozenset[str]:
    native = ffi.new("WGPUSupportedFeatures *")
    getter(handle, native)
    codes = {native.features[i] for i in range(native.featureCount)}
    lib.wgpuSupportedFeaturesFreeMembers(native[0])
    return frozenset(name for name, code in _FEATURE_CODES.items() if code in codes)


def required_limits(offered: Mapping[str, int], lowered: Mapping[str, int] | None) -> Any:
    """A ``WGPULimits`` with all that the adapter offers, except where the caller asks for less."""
    if not isinstance(lowered, Mapping | None):
        raise InputError(f"limits must map names to integers, not {lowered!r}.")
    limits = dict(offered)
    for name, value in (lowered or {}).items():
        if name not in limits:
            raise InputError(f"There is no limit {name!r}. The limits are: {', '.join(limits)}.")
        limits[name] = value = whole_number(name, value)
        # For an alignment, the larger number is the lesser ability.
        if value < offered[name] if name.startswith("min_") else value > offered[name]:
            raise DeviceRequestError(f"{name} = {value:,} is beyond the adapter's {offered[name]:,}.")
        if name.startswith("min_") and (value.bit_count() != 1 or value > 2**16):
            raise InputError(f"{name} must be a power of two up to 65,536, not {value:,}.")
    return ffi.new("WGPULimits *", {_LIMIT_FIELDS[name]: value for name, value in limits.items()})


def required_features(offered: frozenset[str], wanted: Iterable[str] | None, extra: Iterable[str]) -> Any:
    """A ``WGPUFeatureName[]``. The library ignores unknown numbers, so names are checked here."""
    names: list[str] = []
    for given in (sorted(offered & USABLE_FEATURES) if wanted is None else wanted, extra):
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InputError(f"features and extra_features are collections of names, not {given!r}.")
        names += given
    for name in names:
        if not isinstance(name, str) or name not in offered:
            raise DeviceRequestError(
                f"The adapter has no feature {name!r}. It has: {', '.join(sorted(offered))}."
            )
    return ffi.new("WGPUFeatureName[]", [_FEATURE_CODES[name] for name in names])
