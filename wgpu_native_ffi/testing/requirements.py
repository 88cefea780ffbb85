"""The marker wgpu_requires: skips a test that the adapter cannot run, and gives its device the features."""

from __future__ import annotations

from typing import Any

import pytest

from .. import raw
from ..errors import InputError, NoAdapterError
from ..native import lib
from ..native.constants import enum_value

MARKER = "wgpu_requires"

# The codes of the adapter's features, or why there is no adapter. A run asks only once.
_OFFERED_FEATURES = pytest.StashKey[frozenset[int] | NoAdapterError]()


def skip_if_unmet(item: pytest.Item) -> None:
    """Skip a marked test if there is no adapter, or if the adapter lacks one of the marked features."""
    if not item.get_closest_marker(MARKER):
        return
    required = _required_features(item)  # This comes first, so that a misspelt name is never just skipped.

    if _OFFERED_FEATURES not in item.config.stash:
        item.config.stash[_OFFERED_FEATURES] = _find_offered_features()
    offered = item.config.stash[_OFFERED_FEATURES]
    if isinstance(offered, NoAdapterError):
        raise pytest.skip.Exception(str(offered), _use_item_location=True)

    missing = [name for name, code in required.items() if code not in offered]
    if missing:
        raise pytest.skip.Exception(f"The adapter lacks {', '.join(missing)}.", _use_item_location=True)


def add_required_features(item: pytest.Item, members: dict[str, Any]) -> dict[str, Any]:
    """Return the ``members`` of a WGPUDeviceDescriptor, with the test's marked features added."""
    required = _required_features(item)
    if not required:
        return members
    descriptor = raw.new("WGPUDeviceDescriptor", **members)
    requested = {descriptor.requiredFeatures[i] for i in range(descriptor.requiredFeatureCount)}
    features = sorted(requested.union(required.values()))
    return members | {"requiredFeatures": features, "requiredFeatureCount": len(features)}


def _required_features(item: pytest.Item) -> dict[str, int]:
    """Return the code of each feature that is marked on the test, its class or its module, by name."""
    features: dict[str, int] = {}
    for marker in item.iter_markers(MARKER):
        if marker.kwargs or not all(isinstance(name, str) for name in marker.args):
            raise InputError(f'{MARKER} takes only names of features, as in {MARKER}("shader-f16").')
        features |= {name: enum_value("WGPUFeatureName", name, MARKER) for name in marker.args}
    return features


def _find_offered_features() -> frozenset[int] | NoAdapterError:
    """Return the codes of the high-performance adapter's features, or the error if there is no adapter."""
    supported = raw.new("WGPUSupportedFeatures")
    try:
        with raw.releasing() as release_later:
            instance = release_later(raw.create_instance())
            lib.wgpuAdapterGetFeatures(release_later(raw.request_adapter(instance)), supported)
    except NoAdapterError as error:
        return error
    codes = frozenset(supported.features[i] for i in range(supported.featureCount))
    lib.wgpuSupportedFeaturesFreeMembers(supported[0])
    return codes
