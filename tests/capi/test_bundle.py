"""A bundle, moved away from the environment that built it, which is then deleted."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from c_programs import LIBRARY, ROOT, assert_heat, assert_hits, cmake, run, succeed
from helpers import NO_DRIVER

from wgpu_native_ffi.capi.bundle import copy_licences

pytestmark = pytest.mark.linux  # The C library builds only there.

RUNTIME = "wgpu-native-ffi-runtime"


@pytest.fixture(scope="module")
def bundle(installed, tmp_path_factory):
    place = tmp_path_factory.mktemp("bundle")
    succeed(sys.executable, "-m", "venv", "--without-pip", place / "venv")
    (site,) = place.glob("venv/lib/*/site-packages")
    where = "import numpy, wgpu_native_ffi as wn; print(numpy.__file__, wn.__file__, sep='\\n')"
    for folder in {Path(each).parents[1] for each in succeed(installed, "-c", where, cwd=place).splitlines()}:
        for each in (
            each for name in ("numpy*", "*cffi*", "pycparser", "wgpu_n*") for each in folder.glob(name)
        ):
            if not (site / each.name).exists():  # PYTHONPATH may hold a second copy.
                (shutil.copytree if each.is_dir() else shutil.copy)(each, site / each.name)
    (stale := place / "first" / RUNTIME / "stale.pyc").parent.mkdir(parents=True)
    stale.touch()
    succeed(place / "venv/bin/python", "-m", "wgpu_native_ffi", "build-c", "first", "--bundle", cwd=place)
    shutil.rmtree(place / "venv")
    return (place / "first").rename(place / "moved café")


def files_of(folder):
    return {each: each.lstat().st_size for each in folder.rglob("*") if not each.is_dir()}


def test_it_runs_the_examples_with_only_its_own_files(bundle, tmp_path):
    before = files_of(bundle)
    cmake(ROOT / "examples/c", tmp_path, f"-DCMAKE_PREFIX_PATH={bundle}")
    for name, check, environment in [
        ("search", assert_hits, {"PYTHONHOME": "/no", "PYTHONPATH": "/no", "PATH": "/no"}),
        ("search", assert_hits, NO_DRIVER),
        ("own_device", assert_hits, {}),
        ("heat", assert_heat, {}),
    ]:
        status, output, errors = run(tmp_path / name, LD_DEBUG="files", **environment)
        assert status == 0, errors[-2000:]
        check(output)
        loaded = re.findall(r"calling init: (.*(?:python|blas|libffi|wgpu)[^/\n]*)$", errors, re.MULTILINE)
        assert len(loaded) > 5 and all(each.startswith(f"{bundle}/") for each in loaded)
    assert files_of(bundle) == before


def test_its_python_has_no_module_from_elsewhere(bundle, tmp_path):
    """The program loads it by a relative path, and leaves that folder before its first call."""
    files = "filter(None, (getattr(each, '__file__', None) for each in sys.modules.values()))"
    script = f"import sys; print(*sys.path, *{files}, sep=chr(10), flush=True)"
    (tmp_path / "modules.c").write_text(f"""
        #include <dlfcn.h>
        #include <stdint.h>
        #include <unistd.h>
        int main(int count, char **arguments) {{
            void *device, *library = chdir(arguments[1]) ? 0 : dlopen("./{LIBRARY}", RTLD_NOW);
            int (*open)(const char *, uint64_t, void **) = dlsym(library, "wn_device_open");
            int (*lock)(void) = dlsym(library, "PyGILState_Ensure");
            int (*run)(const char *) = dlsym(library, "PyRun_SimpleString");
            return chdir("/") || open(0, 0, &device) || (lock(), run("{script}"));
        }}
    """)
    succeed("cc", "modules.c", "-ldl", "-o", "modules", cwd=tmp_path)
    status, output, errors = run(tmp_path / "modules", bundle)
    assert (status, errors) == (0, "") and "numpy" in output
    assert all(line.startswith(str(bundle / RUNTIME)) for line in output.splitlines())


def test_its_pkg_config_files_move_with_it(bundle, tmp_path):
    asked = "pkg-config", "--cflags", "--libs", "wgpu-native-ffi", "wgpu-native"
    (moved := tmp_path / "a link").symlink_to(bundle)
    flags = shlex.split(succeed(*asked, env=os.environ | {"PKG_CONFIG_PATH": str(moved)}))
    succeed(
        "cc", ROOT / "examples/c/own_device.c", *flags, "-Wl,-rpath,$ORIGIN/a link", "-o", tmp_path / "host"
    )
    assert_hits(run(tmp_path / "host")[1])


def test_it_is_small_and_has_its_notices_and_no_leftovers(bundle):
    files = files_of(bundle)
    assert sum(files.values()) < 100e6
    assert not [each for each in files if each.name in ("stale.pyc", "trial") or ".partial" in str(each)]
    assert all(each.resolve(strict=True).is_relative_to(bundle) for each in files)
    for name, words in [
        ("python", "PYTHON SOFTWARE FOUNDATION"),
        ("numpy", "OpenBLAS"),
        ("cffi", "MIT"),
        ("wgpu-native", "gfx-rs"),
    ]:
        notices = files_of(bundle / RUNTIME / "licenses" / name)
        assert any(words.encode() in each.read_bytes() for each in notices), name


def test_a_library_without_a_notice_is_named(tmp_path):
    with pytest.warns(UserWarning, match="No licence was found for libunknown.so.1"):
        copy_licences(tmp_path, Path(os.__file__).parent, {"libunknown.so.1": tmp_path / "libunknown.so.1"})
