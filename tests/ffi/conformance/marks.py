"""The marks of the conformance tests."""

import pytest

calls = pytest.mark.calls


def for_each_kind(kinds, *methods):
    """Run a test for each ``kind`` of handle, such as "Buffer". Each must call that kind's ``methods``."""
    cases = [pytest.param(kind, marks=calls(*(f"wgpu{kind}{name}" for name in methods))) for kind in kinds]
    return pytest.mark.parametrize("kind", cases)


def with_features(*features, **limits):
    """Give a test's device features and limits. On an adapter without them the test fails: it never skips."""
    descriptor = {"requiredFeatures": features, "requiredLimits": limits}
    return pytest.mark.parametrize("wgpu_device_descriptor", [descriptor], ids=["+".join(features)])


def marked_calls(function):
    """Return the functions of ``lib`` that a test function's marks, and those of its parameters, name."""
    marks = list(getattr(function, "pytestmark", []))
    for table in [mark for mark in marks if mark.name == "parametrize"]:
        marks += [mark for case in table.args[1] for mark in getattr(case, "marks", [])]
    assert not {mark.name for mark in marks} - {"calls", "parametrize"}, "A conformance test always runs."
    return {name for mark in marks if mark.name == "calls" for name in mark.args}
