"""A Python that starts in a clone finds the source tree before the package that pip has installed."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest
from helpers import run

import wgpu_native_ffi as wn
from wgpu_native_ffi._util.shipped import SHADER_FOLDER

PACKAGE = Path(wn.__file__).parent
KERNEL_SCRIPT = "import wgpu_native_ffi as wn; print(wn.norms([3, 4], device='webgpu'), wn.__file__)"


@pytest.fixture
def clone(tmp_path):
    """Make a folder that is laid out as a clone is, with the shaders outside the package."""
    shutil.copytree(PACKAGE, tmp_path / "clone/wgpu_native_ffi", ignore=shutil.ignore_patterns("shaders"))
    (tmp_path / "clone/build_ffi.py").touch()
    return tmp_path / "clone"


@pytest.fixture
def site_packages(tmp_path):
    """Make a folder that holds the package as a wheel installs it."""
    shutil.copytree(PACKAGE, tmp_path / "site/wgpu_native_ffi")
    shutil.copytree(SHADER_FOLDER, tmp_path / "site/wgpu_native_ffi/shaders", dirs_exist_ok=True)
    return tmp_path / "site"


def run_in(folder, *arguments, paths=()):
    """Run Python in a folder. The flag -S keeps an editable installation's import hook out of it."""
    env = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONSAFEPATH": None}
    return run("-S", *arguments, cwd=folder, env=env)


@pytest.mark.parametrize("has_binding", [False, True], ids=["fresh", "after make"])
def test_the_installed_package_is_used_in_a_clone(clone, site_packages, has_binding):
    if not has_binding:
        (clone / "wgpu_native_ffi/native/_ffi.py").unlink()
    paths = [site_packages, sysconfig.get_path("platlib")]

    result = run_in(clone, "-c", KERNEL_SCRIPT, paths=paths)
    assert result.stdout.strip() == f"5.0 {site_packages / 'wgpu_native_ffi/__init__.py'}", result.stderr

    result = run_in(clone, "-m", "wgpu_native_ffi", "info", paths=paths)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_clone_without_an_installation_says_how_to_install_it(clone):
    result = run_in(clone, "-c", "import wgpu_native_ffi")
    assert "ImportError" in result.stderr and "pip install ." in result.stderr


def test_a_second_clone_is_not_taken_for_an_installation(clone, tmp_path):
    other_clone = shutil.copytree(clone, tmp_path / "other")
    result = run_in(clone, "-c", "import wgpu_native_ffi", paths=[other_clone])
    assert "ImportError" in result.stderr and "pip install ." in result.stderr
