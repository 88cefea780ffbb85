"""Only `make test-windows` runs these. Wine's Direct3D 12 compiles shaders, but runs no dispatch."""

import ctypes
import os
import shutil

import pytest
from helpers import run_script

# Start Wine's desktop now. Started by a script, it would hold that script's pipes open for good.
ctypes.WinDLL("user32").GetDesktopWindow()

DXC = os.environ["WINE_DXC"]
PRELUDE = """
import ctypes
from helpers import SCALE
from wgpu_native_ffi.gpu import device
device.probe = lambda _: None
def path_of(name):
    kernel32, path = ctypes.WinDLL("kernel32"), ctypes.create_unicode_buffer(1000)
    kernel32.GetModuleHandleW.restype = ctypes.c_void_p
    if handle := kernel32.GetModuleHandleW(name):
        kernel32.GetModuleFileNameW(ctypes.c_void_p(handle), path, len(path))
    return path.value.lower()
"""


def on_d3d12(script, dxc=None, **options):
    return run_script(script, env={"WGPU_NATIVE_FFI_BACKEND": "d3d12", "WGPU_NATIVE_FFI_DXC": dxc}, **options)


@pytest.fixture
def planted(tmp_path):
    """A folder with libraries under all the compilers' names."""
    for name in ("dxcompiler.dll", "dxil.dll", "d3dcompiler_47.dll"):
        shutil.copy(DXC, tmp_path / name)
    return tmp_path


def test_the_systems_fxc_is_used_whatever_lies_in_the_current_folder(planted):
    script = """
assert Internals(wn.Device().kernel(SCALE)).context.may_use_fxc
assert "system32" in path_of("d3dcompiler_47") and not path_of("dxcompiler")
"""
    on_d3d12(PRELUDE + script, cwd=planted)


def test_fxc_compiles_the_zeroing_of_workgroup_memory_and_every_kind_of_binding():
    script = """
from gpu.test_workgroups import MEMORY
from wgpu_native_ffi.selftest import kernels
dev = wn.Device(features=["immediates"])  # Wine reports no formats of its own for storage textures.
dev.kernel(MEMORY + "@compute @workgroup_size(N, 2, 2) fn main() { count_and_spoil(); }")
unsampled = kernels.HALVE.replace("SampleLevel(image, bilinear, centre, 0.0)", "Load(image, id.xy, 0)")
for text in (kernels.COUNT, unsampled, kernels.TRANSFORM.replace("DECLARATION", "var<immediate>")):
    dev.kernel(text)
dev.kernel(kernels.BROADCAST)
dev.sequence().add(dev.kernel(kernels.COUNT), dev.zeros(4, "u4"), groups=70_000)  # A folded kernel
try:
    dev.kernel(kernels.HALVE)
except wn.ShaderError as error:  # Wine 8 takes what FXC has compiled, and then cannot bind a sampler heap.
    assert "Internal error: Call failed. (0x80004005)" in str(error)
"""
    on_d3d12(PRELUDE + script)


def test_a_named_dxc_is_used_and_takes_nothing_from_the_current_folder(planted):
    script = """
import logging, sys
logging.basicConfig(level=logging.DEBUG, stream=sys.stdout)
wn.adapters()  # Wine's lacks the shader model that DXC needs.
assert not path_of("dxil")
print(path_of("dxcompiler"))
"""
    printed = on_d3d12(PRELUDE + script, DXC, cwd=planted)
    assert "Using dynamic DXC" in printed and printed.endswith(os.path.normpath(DXC).lower())


@pytest.mark.parametrize(
    ("dxc", "error", "message"),
    [
        ("dxcompiler.dll", "InputError", "full path"),
        (r"C:\nowhere\dxcompiler.dll", "LibraryError", "cannot be loaded as DXC"),
        (r"C:\windows\system32\dxgi.dll", "LibraryError", "cannot be loaded as DXC"),
    ],
)
def test_a_dxc_that_is_not_one_is_refused(planted, dxc, error, message):
    on_d3d12(f"with pytest.raises(wn.{error}, match={message!r}): wn.Device()", dxc, cwd=planted)


def test_a_driver_that_runs_no_dispatch_is_refused_and_numpy_answers():
    on_d3d12("""
        with pytest.warns(RuntimeWarning, match="NumPy.*d3d12.*fails a kernel.*has not run"):
            assert wn.knn([3, 0], [[0, 0], [3, 4], [1, 0]], k=1).ids == [2]
    """)


def test_dxgi_names_its_cards_as_wgpu_does_and_reports_their_room():
    on_d3d12("""
        from wgpu_native_ffi.gpu.runtime import free_memory
        [(name, read)] = free_memory.cards("d3d12")
        assert [info.name for info in wn.adapters()] == [name]
        assert 2**20 < read(0) < 2**40
    """)
