"""Translates limits and features between their native form and their Python names.

A limit's name is in snake case, such as "max_buffer_size". A feature's name has hyphens, such as
"shader-f16". This module reads both from an adapter or a device, and checks those that a user asks for.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._util.checks import checked_int
from ...errors import DeviceRequestError, InputError
from ...native import ffi, lib

# The features that a device gets by default, where its adapter has them. A device cannot just ask for all of
# the adapter's features, because adapters list experimental ones that cannot be requested.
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

_MAX_ALIGNMENT = 2**16  # Bytes. The largest offset alignment that a user may ask for.

# Matches between the words of a camel-case name: Shader|F16, max|Texture|Dimension|2D, Float32|Filterable
# and Texture|Compression|BC|Sliced|3D.
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z]|\d+D$)|(?<=[A-Z\d])(?=[A-Z][a-z])")


def _split_camel_case(name: str, separator: str) -> str:
    """Return the name's words in lower case, joined by ``separator``."""
    return _WORD_BOUNDARY.sub(separator, name).lower()


# The field of ``WGPULimits`` for each limit's Python name.
_LIMIT_FIELDS = {
    _split_camel_case(field, "_"): field
    for field, _ in ffi.typeof("WGPULimits").fields
    if field != "nextInChain"
}
# The enum value for each feature's Python name. "Force32" only sets the size of a C enum.
_FEATURE_CODES = {
    _split_camel_case(constant.partition("_")[2], "-"): code
    for enum in ("WGPUFeatureName", "WGPUNativeFeature")
    for constant, code in ffi.typeof(enum).relements.items()
    if not constant.endswith("Force32")
}


def read_limits(get_limits: Callable[..., int], handle: Any) -> dict[str, int]:
    """Return the limits of an adapter or a device. ``get_limits`` is its native ``GetLimits`` function."""
    native = ffi.new("WGPULimits *")
    if get_limits(handle, native) != lib.WGPUStatus_Success:
        raise DeviceRequestError("wgpu-native could not report the limits.")

    limits = {}
    for name, field in _LIMIT_FIELDS.items():
        value = getattr(native, field)
        # In a device request the largest u32 means "undefined", and would give the default limit.
        if value == lib.WGPU_LIMIT_U32_UNDEFINED:
            value -= 1
        limits[name] = value
    return limits


def read_features(get_features: Callable[..., None], handle: Any) -> frozenset[str]:
    """Return the features of an adapter or a device. ``get_features`` is its ``GetFeatures`` function."""
    native = ffi.new("WGPUSupportedFeatures *")
    get_features(handle, native)
    codes = {native.features[i] for i in range(native.featureCount)}
    lib.wgpuSupportedFeaturesFreeMembers(native[0])
    return frozenset(name for name, code in _FEATURE_CODES.items() if code in codes)


def required_limits(offered: Mapping[str, int], lowered: Mapping[str, int] | None) -> Any:
    """Return a request's ``WGPULimits``: all that the adapter offers, except where the user asks for less."""
    if not isinstance(lowered, Mapping | None):
        raise InputError(f"limits must map names to integers, not {lowered!r}.")

    limits = dict(offered)
    for name, value in (lowered or {}).items():
        if name not in limits:
            raise InputError(f"There is no limit {name!r}. The limits are: {', '.join(limits)}.")
        value = checked_int(name, value)

        # The limits named "min_..." are alignments, for which a smaller number asks more of the adapter.
        is_alignment = name.startswith("min_")
        exceeds_adapter = value < offered[name] if is_alignment else value > offered[name]
        if exceeds_adapter:
            raise DeviceRequestError(f"{name} = {value:,} is beyond the adapter's {offered[name]:,}.")
        if is_alignment and (value.bit_count() != 1 or value > _MAX_ALIGNMENT):
            raise InputError(f"{name} must be a power of two up to {_MAX_ALIGNMENT:,}, not {value:,}.")
        limits[name] = value
    return ffi.new("WGPULimits *", {_LIMIT_FIELDS[name]: value for name, value in limits.items()})


def required_features(
    offered: frozenset[str], features: Iterable[str] | None, extra_features: Iterable[str]
) -> Any:
    """Return a request's ``WGPUFeatureName[]``. The last two arguments are those of `Device`.

    The names are checked here, because wgpu-native ignores feature numbers that it does not know.
    """
    if features is None:
        features = sorted(offered & USABLE_FEATURES)

    names: list[str] = []
    for collection in (features, extra_features):
        if isinstance(collection, str) or not isinstance(collection, Iterable):
            raise InputError(f"features and extra_features are collections of names, not {collection!r}.")
        names += collection

    for name in names:
        if not isinstance(name, str) or name not in offered:
            raise DeviceRequestError(
                f"The adapter has no feature {name!r}. It has: {', '.join(sorted(offered))}."
            )
    return ffi.new("WGPUFeatureName[]", [_FEATURE_CODES[name] for name in names])
