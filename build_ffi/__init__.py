"""Build step: derive an ABI-mode cffi module from wgpu-native's headers, and bundle the library.

Nothing is compiled. The library and its two headers come from the pinned ``wgpu`` wheel, or from the
folder that ``WGPU_NATIVE_FFI_RELEASE`` names: an unpacked upstream release, or an unpacked ``wgpu`` wheel.
Such a wheel may be another platform's, as its library is not loaded.
"""

from __future__ import annotations

import shutil
from pathlib import Path

import cffi
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

from . import defaults, headers, stubs
from .release import LIBRARIES, Release, checked_version, find_release

ROOT = Path(__file__).resolve().parents[1]
NATIVE_PACKAGE = Path("wgpu_native_ffi", "native")


def generate(package: Path) -> None:
    """Write the binding, its type stubs, the structs' defaults and ``upstream/`` into ``native``'s folder."""
    release = find_release()
    texts = [header.read_text(encoding="utf-8") for header in release.headers]
    declared = "".join(map(headers.declarations, texts))
    declared += f"#define WGPU_NATIVE_FFI_ABI_VERSION {checked_version(release)}\n"
    builder = cffi.FFI()
    builder.cdef(declared)
    builder.set_source("wgpu_native_ffi.native._ffi", None)
    constants = headers.constants(builder, declared)

    _copy_upstream(release, package / "upstream")
    builder.emit_python_code(str(package / "_ffi.py"))
    (package / "_defaults.py").write_text(defaults.module("".join(texts), constants), encoding="utf-8")
    (package / "webgpu.pyi").write_text(stubs.module(builder, declared, constants), encoding="utf-8")


def _copy_upstream(release: Release, upstream: Path) -> None:
    shutil.rmtree(upstream, ignore_errors=True)
    notices = [ROOT / "THIRD_PARTY.md", *release.licences]
    for folder, files in {"include": release.headers, "licenses": notices}.items():
        (upstream / folder).mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, upstream / folder / file.name)
    (standard := upstream / "include/webgpu").mkdir()  # For <webgpu/webgpu.h>
    for header in release.headers:
        (standard / header.name).write_text(f'#include "../{header.name}"\n', encoding="utf-8")
    # The library has no SONAME, so this file name is the one that hosts link against.
    shutil.copy(release.library, upstream / LIBRARIES[release.library.suffix])


class BuildWithBinding(build_py):
    def run(self) -> None:
        super().run()
        generate((ROOT if self.editable_mode else Path(self.build_lib)) / NATIVE_PACKAGE)


class PlatformWheel(bdist_wheel):
    """One wheel per platform, for every Python 3."""

    def finalize_options(self) -> None:
        # root_is_pure = False alone would put the package under .data/purelib.
        self.distribution.has_ext_modules = lambda: True  # type: ignore[method-assign]
        super().finalize_options()

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", find_release().platform or super().get_tag()[2]
