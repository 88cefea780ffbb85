"""What must work on every system: building the library, and a CMake project that is installed and moved.

Linux and Windows use a bundle. The folders' names have a space and a comma.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest
from c_programs import ROOT, assert_heat, assert_hits, cmake, run, succeed

EXE = ".exe" if sys.platform == "win32" else ""
NOTES = """\
log-1 0.80 {"note": "log", "tags": ["work", "gpu"], "at": {"$date": "2024-05-06T12:00:00+00:00"}}
plan-2 0.60 {"note": "plan", "tags": ["work"]}
"""


def output_of(program, *arguments):
    status, output, errors = run(program.with_name(program.name + EXE), *arguments)
    assert status == 0, errors
    return output


@pytest.fixture(scope="module")
def library(request):
    return request.getfixturevalue("built" if sys.platform == "darwin" else "bundle")


def build_and_install(source, library, place, moved_name="moved, too"):
    """Return the folders of a project's programs: where they were built, and where they were moved to."""
    build = cmake(source, place / "build", f"-DCMAKE_PREFIX_PATH={library}")
    succeed("cmake", "--install", build, "--config", "Debug", "--prefix", place / "installed")
    built_programs = build / "Debug" if (build / "Debug").exists() else build  # Visual Studio has the former.
    return built_programs, (place / "installed").rename(place / moved_name) / "bin"


def test_the_project_in_the_docs_is_built_installed_and_moved(library, tmp_path):
    page = (ROOT / "docs/embedding.md").read_text("utf-8")
    source = tmp_path / "tool"
    source.mkdir()
    (source / "CMakeLists.txt").write_text(re.search(r"```cmake\n(.*?)```", page, re.DOTALL)[1])
    (source / "main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    built_programs, programs = build_and_install(source, library, tmp_path)
    assert output_of(built_programs / "tool") == "nearest: 1\n"

    hidden = library.rename(library.with_name("hidden"))
    try:
        shutil.rmtree(tmp_path / "build")
        assert output_of(programs / "tool") == "nearest: 1\n"
    finally:
        hidden.rename(library)


def test_the_installed_examples_run_kernels_and_searches(library, tmp_path):
    _, programs = build_and_install(ROOT / "examples/c", library, tmp_path, moved_name="café, moved")
    assert_heat(output_of(programs / "heat"))
    assert_hits(output_of(programs / "search"))
    assert_hits(output_of(programs / "own_device"))
    assert [output_of(programs / "notes", tmp_path / "notes") for _ in range(2)] == [NOTES] * 2


def test_a_host_keeps_its_floating_point_traps_without_a_bundle(built, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(host C)
        find_package(wgpu-native-ffi REQUIRED)
        add_executable(traps "{(ROOT / "tests/capi/traps.c").as_posix()}")
        target_link_libraries(traps wgpu-native-ffi::wgpu-native-ffi $<$<PLATFORM_ID:Linux>:m>)
        wgpu_native_ffi_install(traps DESTINATION bin/deeper)
    """)
    _, programs = build_and_install(tmp_path, built, tmp_path)
    assert output_of(programs / "deeper/traps") == "fine\n"


def test_a_compiler_that_fails_is_quoted(installed, tmp_path):
    command = [installed, "-m", "wgpu_native_ffi", "build-c", tmp_path / "out"]
    compiler = f'"{sys.executable}" -c "print(6 * 7); raise SystemExit(3)"'
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"CC": compiler}, input="", capture_output=True, text=True
    )
    assert result.returncode == 1 and "failed with the status 3: 42" in result.stderr
    assert not list((tmp_path / "out").iterdir())
