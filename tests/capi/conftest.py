import itertools
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from c_api import Api, ffi, native
from c_programs import ROOT, succeed

import wgpu_native_ffi as wn

VENV_PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A Python that has the package installed outside the checkout."""
    if Path(wn.__file__).parents[1] != ROOT:
        return Path(sys.executable)
    place = tmp_path_factory.mktemp("installed")
    unwanted = shutil.ignore_patterns(".*", "build", "*.egg-info", "upstream", "_ffi.py", "__pycache__")
    shutil.copytree(ROOT, place / "source", ignore=unwanted)
    succeed(sys.executable, "-m", "venv", "--without-pip", place / "venv")
    python = place / "venv" / VENV_PYTHON
    succeed(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", place / "source")
    shutil.rmtree(place / "source")
    return python


@pytest.fixture(scope="session")
def built(installed, tmp_path_factory):
    """The folder that build-c has filled."""
    folder = tmp_path_factory.mktemp("built") / "with a space, and a comma"
    succeed(installed, "-m", "wgpu_native_ffi", "build-c", folder, cwd=folder.parent)
    return folder


@pytest.fixture(scope="session")
def bundle(installed, tmp_path_factory):
    """A bundle, moved away from the environment that built it, which is then deleted."""
    place = tmp_path_factory.mktemp("bundle")
    succeed(sys.executable, "-m", "venv", "--without-pip", place / "venv")
    (site,) = place.glob("venv/**/site-packages")
    where = "import numpy, wgpu_native_ffi as wn; print(numpy.__file__, wn.__file__, sep='\\n')"
    folders = {Path(path).parents[1] for path in succeed(installed, "-c", where, cwd=place).splitlines()}
    for folder, pattern in itertools.product(folders, ("numpy*", "*cffi*", "pycparser", "wgpu_n*")):
        for path in folder.glob(pattern):
            if not (site / path.name).exists():  # PYTHONPATH may hold a second copy.
                (shutil.copytree if path.is_dir() else shutil.copy)(path, site / path.name)
    (stale := place / "first/wgpu-native-ffi-runtime/stale.pyc").parent.mkdir(parents=True)
    stale.touch()
    succeed(place / "venv" / VENV_PYTHON, "-m", "wgpu_native_ffi", "build-c", "first", "--bundle", cwd=place)
    shutil.rmtree(place / "venv")
    return (place / "first").rename(place / ("moved, again" if sys.platform == "win32" else "moved, café"))


@pytest.fixture
def api(built, capfd):
    api = Api(built / "libwgpu_native_ffi.so")
    yield api
    api("shutdown")
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def host(wgpu_instance, wgpu_adapter, wgpu_device):
    """The members of a wn_host."""
    version = ffi.cast("uint32_t (*)(void)", wn.lib.wgpuGetVersion)
    return [*map(native, (wgpu_instance, wgpu_adapter, wgpu_device)), version]


@pytest.fixture
def adopted(api, host):
    yield api.made("device_adopt", ffi.new("wn_host *", host), 2**20)
    api("shutdown")  # Before the host's fixtures look for leaks


@pytest.fixture(scope="session")
def compiled(built):
    """Compiles a program with the flags of some pkg-config packages."""

    def compile_program(source, *packages, flags=(), compiler=("cc", "-std=c99")):
        found = [f"-I{built}"]
        if packages:
            environment = os.environ | {"PKG_CONFIG_PATH": str(built)}
            found = shlex.split(succeed("pkg-config", "--cflags", "--libs", *packages, env=environment))
        program = built.parent / f"program {len([*built.parent.iterdir()])}"
        succeed(
            *compiler,
            "-Wall",
            "-Wextra",
            "-Werror",
            "-pedantic",
            ROOT / source,
            *flags,
            *found,
            "-o",
            program,
        )
        return program

    return compile_program
