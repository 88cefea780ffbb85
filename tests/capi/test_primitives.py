"""The parallel primitives through the C API."""

import numpy as np
import pytest
from c_api import NULL, ffi

pytestmark = pytest.mark.linux  # The fixtures build the library as on Linux. test_systems.py runs anywhere.

DTYPES = {"float32": 0, "float16": 1, "int32": 3, "uint32": 4, "bool": 5}


@pytest.fixture
def device(api):
    return api.made("device_open", NULL, 2**22)


@pytest.fixture
def upload(api, device):
    """Return a function that uploads an array, 4 bytes into a buffer, and returns its wn_array."""

    def upload(values, dtype):
        array = np.asarray(values, dtype)
        buffer = api.upload(device, np.frombuffer(bytes(4) + array.tobytes(), np.uint8))
        return ffi.new("wn_array *", [buffer, 4, DTYPES[dtype], array.ndim, array.shape])

    return upload


def read(api, array, dtype):
    return api.read(array.buffer, dtype)[1:]


def test_each_primitive_gives_its_result(api, upload):
    lib = api.lib
    x = upload([[3, -1, 2], [0, 5, -4]], "int32")
    keys = upload([2, 0, 1, 0], "int32")
    condition = upload([1, 0, 0, 1], "bool")
    matrix = upload([[1, 2], [3, 4]], "float32")
    for name, inputs, dtype, expected in [
        ("reduce", (lib.WN_REDUCE_SUM, x, lib.WN_ALL_AXES), "int32", 5),
        ("reduce", (lib.WN_REDUCE_MIN, x, 0), "int32", [0, -1, -4]),
        ("reduce", (lib.WN_REDUCE_MAX, x, 1), "int32", [3, 5]),
        ("reduce", (lib.WN_REDUCE_ARGMIN, x, 1), "uint32", [1, 2]),
        ("reduce", (lib.WN_REDUCE_ARGMAX, x, lib.WN_ALL_AXES), "uint32", 4),
        ("cumsum", (keys, 1), "int32", [0, 2, 2, 3]),
        ("sort", (keys,), "int32", [0, 0, 1, 2]),
        ("argsort", (keys,), "uint32", [1, 3, 2, 0]),
        ("take", (x, upload([-1], "int32")), "int32", [[0, 5, -4]]),
        ("bincount", (keys,), "uint32", [2, 1, 1, 0]),
        ("matmul", (matrix, matrix, 1), "float32", [[5, 11], [11, 25]]),
    ]:
        out = upload(np.full_like(expected, 77), dtype)
        api(name, NULL, *inputs, out)
        assert read(api, out, dtype) == np.ravel(expected).tolist(), name

    out = upload([77, 77], "int32")
    count = upload(77, "uint32")
    api("compress", NULL, condition, keys, out, count)
    assert (read(api, out, "int32"), read(api, count, "uint32")) == ([2, 0], [2])


def variables(**values):
    """Return a wn_variable array, its length, and the names that it points to."""
    names = [ffi.new("char[]", name.encode()) for name in values]
    entries = []
    for name, value in zip(names, values.values(), strict=True):
        is_number = isinstance(value, tuple)
        entries.append([name, {"dtype": DTYPES[value[1]]}, value[0]] if is_number else [name, value[0], 0])
    return ffi.new("wn_variable[]", entries), len(entries), names


def test_elementwise_and_a_reduction_run_in_a_sequence(api, device, upload):
    x = upload([1, 2, 3], "float32")
    total = upload(0, "float32")
    sequence = api.made("sequence_create", device)
    *arguments, _names = variables(x=x, scale=(0.5, "float32"), n=(2, "uint32"))
    api("elementwise", sequence, b"x = scale * x + f32(i / n)", *arguments)
    api("reduce", sequence, api.lib.WN_REDUCE_SUM, x, 0, total)
    assert read(api, x, "float32") == [1, 2, 3]
    api("sequence_run", sequence, 2, NULL)
    assert read(api, total, "float32") == [0.25 + 0.5 + 2.25]


def test_mistakes_have_their_statuses(api, device, upload):
    x = upload([5, 6], "int32")
    out = upload([0, 0], "int32")
    for message, fields in [
        ("too few", {"shape": [3]}),
        ("keys.shape", {"shape": [2**64 - 1]}),
        ("keys.ndim", {"ndim": 4}),
        ("multiple of 4", {"offset": 2}),
        ("not a wn_dtype", {"dtype": 2}),
    ]:
        good = {"buffer": x.buffer, "offset": 4, "dtype": 3, "ndim": 1, "shape": [2]}
        api.refuses("INPUT", message, "sort", NULL, ffi.new("wn_array *", good | fields), out)

    for status, message, statements, values in [
        ("INPUT", "does not fit int32", b"x = n", {"x": x, "n": (1.5, "int32")}),
        ("INPUT", "none of the variables", b"out = x", {"x": x}),
        ("VALIDATION", "`y`", b"x = y", {"x": x}),
    ]:
        *arguments, _names = variables(**values)
        api.refuses(status, message, "elementwise", NULL, statements, *arguments)

    api("take", NULL, x, x, out)
    api.refuses("INPUT", "out of range", "device_wait", device)
    api("device_wait", device)
