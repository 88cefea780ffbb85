"""The type stubs of ``lib``."""

import ast
import re
from pathlib import Path

import jedi
import pytest
from helpers import run

import wgpu_native_ffi as wn
from wgpu_native_ffi import ffi, lib

PROGRAM = """
from wgpu_native_ffi import ffi, lib, raw
adapter = raw.request_adapter(lib.wgpuCreateInstance(ffi.NULL))
device = raw.request_device(adapter)
buffer = lib.wgpuDeviceCreateBuffer(device, raw.new("WGPUBufferDescriptor", size=lib.WGPU_WHOLE_SIZE))
size: int = lib.wgpuBufferGetSize(buffer)
lib.wgpuBufferRelaese(buffer)  # attr-defined
lib.WGPUBufferUsage_Strage  # attr-defined
lib.wgpuBufferGetMapState(buffer)  # attr-defined
lib.wgpuBufferGetMappedRange(buffer, 0)  # call-arg
lib.wgpuBufferRelease(buffer, 0)  # call-arg
lib.wgpuBufferRelease(device)  # arg-type
lib.wgpuBufferGetMappedRange(buffer, 0, 4.0)  # arg-type
raw.request_device(device)  # arg-type
"""


def test_they_have_every_name_and_every_count_of_arguments():
    tree = ast.parse((Path(wn.__file__).parent / "native/webgpu.pyi").read_text())
    [members] = [node.body for node in tree.body if getattr(node, "name", "") == "Lib"]
    constants = {node.target.id for node in members if isinstance(node, ast.AnnAssign)}
    counts = {
        node.name: len(node.args.posonlyargs) - 1 for node in members if isinstance(node, ast.FunctionDef)
    }
    assert constants | counts.keys() == {*dir(lib)}
    assert counts == {name: len(ffi.typeof(getattr(lib, name)).args) for name in counts}


@pytest.mark.parametrize(
    ("typed", "offered"), [("lib.wgpuBufferGetS", "wgpuBufferGetSize"), ("FlatI", "FlatIndex")]
)
def test_an_editor_completes_the_names(typed, offered):
    project = jedi.Project(Path(wn.__file__).parents[1])
    script = f"import wgpu_native_ffi as wn\nwn.{typed}"
    found = jedi.Script(script, project=project, environment=jedi.InterpreterEnvironment()).complete()
    assert [each.name for each in found] == [offered]


@pytest.mark.linux  # For the symbolic link
def test_mypy_finds_each_mistake_in_a_users_program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "wgpu_native_ffi").symlink_to(Path(wn.__file__).parent)  # mypy misses editable installs.
    result = run("-m", "mypy", "--follow-imports=silent", "--no-site-packages", "program.py", cwd=tmp_path)
    found = re.findall(r"^program.py:(\d+): error: .*\[([\w-]+)\]$", result.stdout, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(i), line.partition("# ")[2]) for i, line in lines if "#" in line], result.stdout
