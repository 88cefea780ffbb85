"""C programs against the package installed outside the checkout, in an empty environment."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import cffi
import numpy as np
import pytest
from c_programs import LIBRARY, ROOT, VALUES, assert_hits, cmake, run
from helpers import NO_DRIVER, run_script

import wgpu_native_ffi as wn
from wgpu_native_ffi import cli
from wgpu_native_ffi.capi import header

pytestmark = pytest.mark.linux  # The fixtures build the library as on Linux. test_systems.py runs anywhere.


@pytest.mark.parametrize(
    "environment", [{}, NO_DRIVER, {"PYTHONHOME": "/no", "PYTHONPATH": "/no", "PATH": "/no"}]
)
def test_the_search_example(compiled, environment):
    status, output, errors = run(compiled("examples/c/search.c", "wgpu-native-ffi"), **environment)
    assert (status, errors) == (0, "")
    assert_hits(output)


def test_the_commands_in_the_docs_build_the_search_example(installed, tmp_path, pytestconfig):
    root = pytestconfig.rootpath
    _, commands = re.findall(r"```sh\n(.*?)```", (root / "docs/embedding.md").read_text(), re.DOTALL)
    (tmp_path / "examples").symlink_to(root / "examples")
    environment = os.environ | {"PATH": f"{installed.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True, timeout=120)
    status, output, errors = run(tmp_path / "search")
    assert (status, errors) == (0, "")
    assert_hits(output)


@pytest.mark.parametrize("copy", ["bundled", "its own", "its own, and the bundled one is forced"])
def test_the_example_with_its_own_device_shares_one_copy_of_wgpu_native(compiled, copy, tmp_path):
    packages, flags = ["wgpu-native-ffi", "wgpu-native"], []
    if copy != "bundled":
        shutil.copy(wn.get_library(), tmp_path / "libwgpu_native.so")
        packages, flags = packages[:1], [f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}", "-lwgpu_native"]
    program = compiled("examples/c/own_device.c", *packages, flags=flags)
    forced = {"WGPU_NATIVE_FFI_LIBRARY": wn.get_library()} if "forced" in copy else {}
    status, output, errors = run(program, LD_DEBUG="files", **forced)
    copies = re.findall(r"calling init: (.*/libwgpu_native\.so)", errors)
    if forced:
        assert status == 1 and len(copies) == 2 and "The host has its own copy of wgpu-native" in errors
        return
    assert status == 0 and len(copies) == 1, errors[-2000:]
    assert_hits(output)
    assert float(output.split()[-1]) == pytest.approx(np.linalg.norm(VALUES[1000]), abs=2e-6)


def test_the_examples_compile_without_warnings_and_notes_runs(compiled, tmp_path):
    compiled("examples/c/heat.c", "wgpu-native-ffi")
    status, output, errors = run(compiled("examples/c/notes.c", "wgpu-native-ffi"), tmp_path, **NO_DRIVER)
    assert (status, errors) == (0, "") and output.startswith("log-1 0.80")


def test_cmake_links_through_pkg_config_and_compares_versions(built, tmp_path):
    now = wn.__version__
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.19)
        project(host C)
        find_package(PkgConfig REQUIRED)
        pkg_check_modules(WN REQUIRED IMPORTED_TARGET wgpu-native-ffi wgpu-native)
        add_executable(host "{ROOT}/examples/c/own_device.c")
        target_link_libraries(host PkgConfig::WN)
        foreach(version 0.0.1 {now} 99 0.0.1...{now} 0.0.1...<{now} 0.0.1...0.0.2)
          find_package(wgpu-native-ffi ${{version}} QUIET PATHS "{built}")
          file(APPEND found "${{wgpu-native-ffi_FOUND}}")
        endforeach()
    """)
    status, output, errors = run(cmake(tmp_path, tmp_path / "build", PKG_CONFIG_PATH=str(built)) / "host")
    assert status == 0, errors
    assert_hits(output)
    assert (tmp_path / "found").read_text() == "110100"


def test_the_released_header_still_describes_the_library(compiled):
    def described(declarations):
        ffi = cffi.FFI()
        ffi.cdef(declarations)
        structs = {name: ffi.typeof(name) for name in re.findall(r"} (wn_\w+);", declarations)}
        return {
            *(
                (name, *((key, each.offset, each.type.cname) for key, each in kind.fields))
                for name, kind in structs.items()
            ),
            *re.findall(r"\bWN_\w+ (?:= )?\d+", declarations),
            *(" ".join(each.split()) for each in re.findall(r"^\w[^;{]*\);", declarations, re.MULTILINE)),
        }

    released = ROOT / "tests/capi/released"
    before = described(header.declarations((released / header.NAME).read_text()))
    assert len(before) > 50 and before <= described(header.declarations())
    status, output, errors = run(compiled("examples/c/search.c", "wgpu-native-ffi", flags=[f"-I{released}"]))
    assert (status, errors) == (0, "")
    assert_hits(output)


def test_exit_waits_for_a_dispatch(compiled):
    """Otherwise a driver that is still compiling the pipeline crashes in some runs."""
    assert run(compiled("tests/capi/hasty.c", "wgpu-native-ffi", "wgpu-native"))[:2] == (0, "done\n")


def test_dlopen_threads_signals_locale_and_fork(compiled, built):
    program = compiled("tests/capi/host.c", flags=["-pthread", "-ldl"])
    assert run(program, built / LIBRARY, LC_ALL="C.UTF-8") == (0, "fine\n", "")


def test_a_host_loads_search_only_when_it_makes_an_index(built):
    script = f"""
        import sys
        from c_api import Api, ffi, given
        api = Api({str(built / LIBRARY)!r})
        device = api.made("device_open", ffi.NULL, 0)
        api.made("kernel_create", device, b"@compute @workgroup_size(1) fn main() {{}}", ffi.NULL)
        x, norm = np.float32([[3, 4]]), np.zeros(1, np.float32)
        api("norms", device, given(x), ffi.new("wn_output *", {{"data": ffi.from_buffer(norm), "size": 4}}))
        api("shutdown")
        print(norm[0], "wgpu_native_ffi.search" in sys.modules)
        api.made("flat_create", api.made("device_open_cpu"), 2, 0, 0)
        print("wgpu_native_ffi.search" in sys.modules)
    """
    assert run_script(script).split() == ["5.0", "False", "True"]


def test_a_call_that_holds_pythons_lock_may_arrive_while_the_library_starts(built):
    script = f"""
        import ctypes, threading, time
        from wgpu_native_ffi.capi import entry
        library, attach, statuses = ctypes.PyDLL({str(built / LIBRARY)!r}), entry.attach, []
        def call():
            statuses.append(library.wn_device_open_cpu(ctypes.byref(ctypes.c_void_p())))
        second = threading.Thread(target=call)
        entry.attach = lambda *given: (second.start(), time.sleep(0.2), attach(*given))
        call()
        second.join()
        print(statuses)
    """
    assert run_script(script, timeout=30) == "[0, 0]"


def test_the_header_is_cpp_too_and_only_its_names_are_exported(compiled, built, tmp_path):
    (source := tmp_path / "version.cc").write_text(
        '#include "wgpu_native_ffi.h"\nint main() { return wn_abi_version() != WN_ABI_VERSION; }\n'
    )
    assert run(compiled(source, "wgpu-native-ffi", compiler=["c++", "-std=c++11"])) == (0, "", "")
    exported = subprocess.check_output(
        ["nm", "-D", "--defined-only", "-j", built / LIBRARY], text=True
    ).split()
    assert {*exported} == {*re.findall(r"\b(wn_\w+)\(", (built / "wgpu_native_ffi.h").read_text())}


@pytest.mark.parametrize(
    ("loss", "message"),
    [("python", "is gone"), ("package", "cannot use the package wgpu_native_ffi: No module")],
)
def test_a_failure_to_start_is_a_status_and_prints_nothing(compiled, tmp_path, loss, message):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    script = (
        "import sys; from wgpu_native_ffi.capi import build; build._package_folders = list\n"
        f"sys.executable = {str(tmp_path / 'venv/bin/python')!r}; build.build({str(tmp_path)!r})"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    if loss == "python":
        shutil.rmtree(tmp_path / "venv")
    status, output, errors = run(
        compiled("tests/capi/host.c", flags=["-pthread", "-ldl"]), tmp_path / LIBRARY
    )
    assert (status, errors) == (0, "") and output.startswith("my_wn_device_open_cpu") and message in output


@pytest.mark.parametrize("missing", ["C compiler", "headers", "shared libpython"])
def test_build_c_says_what_is_missing(missing, monkeypatch, tmp_path, capsys):
    if missing == "C compiler":
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    elif missing == "headers":
        monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    else:
        monkeypatch.setitem(sysconfig.get_config_vars(), "LDVERSION", "0.0")
    assert cli.main(["build-c", str(tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    assert missing in error and "apt install" in error and not Path(tmp_path / "out").exists()
