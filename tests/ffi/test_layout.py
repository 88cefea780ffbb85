"""The declarations against a C program compiled from the same headers."""

import re
import subprocess
from pathlib import Path

import pytest

from wgpu_native_ffi import ffi, get_include, lib, raw

TEXT = "".join(Path(get_include(), name).read_text() for name in ("webgpu.h", "wgpu.h"))
CODE = re.sub(r"/\*.*?\*/|//[^\n]*", "", TEXT, flags=re.DOTALL)


@pytest.fixture
def agrees_with_c(tmp_path):
    def check(expected):
        lines = "".join(f'printf("%llu\\n", (unsigned long long)({each}));\n' for each in expected)
        (tmp_path / "probe.c").write_text(
            f"#include <stdio.h>\n#include <webgpu/wgpu.h>\nint main(void) {{\n{lines}}}\n"
        )
        subprocess.run(["cc", "-I", get_include(), "probe.c", "-o", "probe"], cwd=tmp_path, check=True)
        values = map(int, subprocess.check_output([tmp_path / "probe"]).split())
        assert dict(zip(expected, values, strict=True)) == expected

    return check


@pytest.mark.linux
def test_every_struct_has_the_size_and_offsets_of_c(agrees_with_c):
    names = re.findall(r"typedef struct (\w+)\s*\{", CODE)
    assert len(names) > 100
    expected = {}
    for name in names:
        expected[f"sizeof({name})"] = ffi.sizeof(name)
        expected[f"_Alignof({name})"] = ffi.alignof(name)
        for field, described in ffi.typeof(name).fields:
            expected[f"offsetof({name}, {field})"] = described.offset
            expected[f"sizeof((({name} *)0)->{field})"] = ffi.sizeof(described.type)
    agrees_with_c(expected)


@pytest.mark.linux
def test_every_enum_has_the_size_and_values_of_c(agrees_with_c):
    enums = re.findall(r"typedef enum (\w+)\s*\{(.*?)\}", CODE, re.DOTALL)
    assert len(enums) > 60
    expected = {f"sizeof({name})": ffi.sizeof(name) for name, _ in enums}
    expected |= {member: getattr(lib, member) for _, body in enums for member in re.findall(r"WGPU\w+", body)}
    agrees_with_c(expected)


@pytest.mark.linux
def test_every_flag_and_integer_macro_has_the_value_of_c(agrees_with_c):
    names = re.findall(r"static const \w+ (\w+) =", CODE) + re.findall(r"#define (WGPU_\w+) \((?!NAN)", CODE)
    assert {"WGPU_STRLEN", "WGPU_WHOLE_SIZE", "WGPU_LIMIT_U64_UNDEFINED", "WGPUMapMode_Read"} <= set(names)
    agrees_with_c({name: getattr(lib, name) for name in names})


def scalars(kind, path="", offset=0):
    """The path, offset and size of each member of a struct that is not itself one."""
    for name, field in kind.fields:
        if field.type.kind == "struct":
            yield from scalars(field.type, f"{path}.{name}", offset + field.offset)
        else:
            yield f"{path}.{name}", offset + field.offset, ffi.sizeof(field.type)


@pytest.mark.linux
def test_every_default_has_the_bits_that_c_makes_of_the_macro(agrees_with_c):
    macros = re.findall(r"#define (WGPU_\w+_INIT) \w+\((\w+),", CODE)
    assert len(macros) == 92  # 91 in webgpu.h, and one in wgpu.h
    expected = {}
    for macro, name in macros:
        data = bytes(ffi.buffer(raw.new(name)))
        for path, offset, size in scalars(ffi.typeof(name)):
            bits = f"*(uint{8 * size}_t *)&({macro}){path}"
            expected[bits] = int.from_bytes(data[offset : offset + size], "little")
    agrees_with_c(expected)


def test_every_function_is_there_except_the_stubs_that_abort():
    declared = set(re.findall(r"\b(wgpu[A-Z]\w+)\(", CODE))
    offered = {name for name in dir(lib) if name.startswith("wgpu")}
    assert (len(declared), len(declared - offered)) == (228, 40)
    assert {"wgpuInstanceWaitAny", "wgpuBufferGetMapState", "wgpuBufferSetLabel"} <= declared - offered
    assert all(callable(getattr(lib, name)) for name in offered)
