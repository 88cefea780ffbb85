"""A bundle, moved away from the environment that built it, which is then deleted."""

import os
import re
import shlex
from pathlib import Path

import pytest
from c_programs import LIBRARY, ROOT, assert_hits, run, succeed
from helpers import NO_DRIVER

from wgpu_native_ffi.capi.bundle import copy_licences

pytestmark = pytest.mark.linux  # These look into Linux's loader. test_systems.py runs anywhere.

RUNTIME = "wgpu-native-ffi-runtime"


def files_of(folder):
    return {each: each.lstat().st_size for each in folder.rglob("*") if not each.is_dir()}


def test_it_runs_the_examples_with_only_its_own_files(bundle, tmp_path):
    before = files_of(bundle)
    flags = [
        f"-I{bundle}",
        f"-L{bundle}",
        "-Xlinker",
        f"-rpath={bundle}",
        "-lwgpu_native_ffi",
        "-lwgpu_native",
    ]
    for name, check, environment in [
        ("search", assert_hits, {"PYTHONHOME": "/no", "PYTHONPATH": "/no", "PATH": "/no"}),
        ("search", assert_hits, NO_DRIVER),
        ("own_device", assert_hits, {}),
    ]:
        succeed("cc", ROOT / f"examples/c/{name}.c", *flags, "-o", tmp_path / name)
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


def test_every_module_that_a_call_may_need_can_be_imported(bundle, tmp_path):
    """The package's own modules load lazily, and so do these, which NumPy and Python import in functions."""
    package = bundle / RUNTIME / "wgpu_native_ffi"
    modules = [path.relative_to(package.parent).with_suffix("").parts for path in package.rglob("*.pyc")]
    names = [".".join(parts).removesuffix(".__init__") for parts in modules]
    names += ["numpy.ma", "numpy.linalg", "numpy.random", "traceback", "encodings.cp437", "_strptime", "mmap"]
    (tmp_path / "imports.c").write_text(f"""
        #include <dlfcn.h>
        int main(int count, char **arguments) {{
            void *device, *library = dlopen(arguments[1], RTLD_NOW);
            int (*open)(void **) = dlsym(library, "wn_device_open_cpu");
            int (*lock)(void) = dlsym(library, "PyGILState_Ensure");
            int (*run)(const char *) = dlsym(library, "PyRun_SimpleString");
            return open(&device) || (lock(), run("import {", ".join(names)}"));
        }}
    """)
    succeed("cc", "imports.c", "-ldl", "-o", "imports", cwd=tmp_path)
    assert len(names) > 150 and run(tmp_path / "imports", bundle / LIBRARY) == (0, "", "")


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
    assert sum(files.values()) < 80e6
    assert not [each for each in files if each.name in ("stale.pyc", "trial") or ".partial" in str(each)]
    assert not any(each.is_symlink() for each in files)
    unused = {"asyncio", "email", "turtle.pyc", "cli", "integrations", "f2py"}
    assert not unused & {part for each in files for part in each.relative_to(bundle).parts}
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
