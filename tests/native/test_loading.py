import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import run, run_script

import wgpu_native_ffi as wn


def compile_library(folder, code):
    (folder / "fake.c").write_text(code)
    subprocess.run(["cc", "-shared", "-fPIC", "fake.c", "-o", "fake.so"], cwd=folder, check=True)
    return str(folder / "fake.so")


def test_the_raw_binding_loads_without_numpy_or_a_parser():
    script = "from wgpu_native_ffi import ffi, lib; import sys; print(*sys.modules)"
    loaded = set(run("-c", script).stdout.split())
    assert "wgpu_native_ffi.native" in loaded
    assert not loaded & {"numpy", "pycparser", "cffi", "wgpu", "logging"}


def test_every_public_name_loads():
    assert all(getattr(wn, name) is not None for name in wn.__all__)
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = wn.nothing


@pytest.mark.linux
def test_a_c_host_compiles_and_links_against_the_installed_files(tmp_path):
    code = '#include <stdio.h>\n#include "wgpu.h"\nint main(void) { printf("%u", wgpuGetVersion()); }'
    (tmp_path / "host.c").write_text(code)
    folder = Path(wn.get_library()).parent
    flags = [f"-I{wn.get_include()}", f"-L{folder}", "-lwgpu_native", f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", "host.c", "-o", "host", *flags], cwd=tmp_path, check=True)
    assert int(subprocess.check_output([tmp_path / "host"])) == wn.lib.wgpuGetVersion()
    assert wn.native_version() == "29.0.1.1"


@pytest.mark.linux
def test_the_variable_comes_before_the_hosts_copy_which_comes_before_the_bundled_one(tmp_path):
    host, named = (shutil.copy(wn.get_library(), tmp_path / name) for name in ("host.so", "named.so"))
    script = f"""
        import ctypes
        ctypes.CDLL({str(host)!r}, ctypes.RTLD_GLOBAL)
        assert wn.is_available()
        assert "libwgpu_native" not in open("/proc/self/maps").read()
        print(wn.get_library())
    """
    assert run_script(script) == str(host)
    assert run_script(script, env={"WGPU_NATIVE_FFI_LIBRARY": str(named)}) == str(named)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("unsigned wgpuGetVersion(void) { return 0x1B000400; }", r"27\.0\.4\.0.*29\.0\.1\.1"),
        ("int something_else;", "cannot be loaded as wgpu-native"),
        (None, "cannot be loaded as wgpu-native"),
    ],
)
@pytest.mark.linux
def test_a_wrong_library_is_refused_and_numpy_still_works(tmp_path, code, message):
    path = compile_library(tmp_path, code) if code else str(tmp_path / "missing.so")
    script = f"""
        with pytest.raises(wn.LibraryError, match={message!r}):
            wn.lib
        with pytest.warns(RuntimeWarning, match={message!r}):
            print(wn.is_available(), wn.FlatIndex(3).device)
    """
    assert run_script(script, env={"WGPU_NATIVE_FFI_LIBRARY": path}) == "False cpu"
