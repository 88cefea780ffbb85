"""Build step: derive an ABI-mode cffi module from wgpu-native's headers, and bundle the library.

Nothing is compiled. The library and its two headers come from the pinned ``wgpu`` wheel, or from the
folder that ``WGPU_NATIVE_FFI_RELEASE`` names: an unpacked upstream release, or an unpacked ``wgpu`` wheel.
Such a wheel may be another platform's, as its library is not loaded.
"""

from __future__ import annotations

import ast
import ctypes
import os
import re
import shutil
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import cffi
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
NATIVE_PACKAGE = Path("wgpu_native_ffi", "native")
HEADERS = ("webgpu.h", "wgpu.h")
# The names that native/loader.py looks for
LIBRARIES = {".dll": "wgpu_native.dll", ".dylib": "libwgpu_native.dylib", ".so": "libwgpu_native.so"}
OWN_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")

# The Python layer and the list of stubs are written for this major version of wgpu-native.
MAJOR_VERSION = 29

# Exported, but they abort the process when called, so they are left undeclared.
STUBS = re.compile(
    r"""wgpu(
        \w+SetLabel
      | InstanceWaitAny | DeviceGetLostFuture
      | Buffer(GetMapState|ReadMappedRange|WriteMappedRange)
      | ShaderModuleGetCompilationInfo | DeviceCreate(Compute|Render)PipelineAsync
      | DeviceGetAdapterInfo | GetProcAddress
      | GetInstanceFeatures | HasInstanceFeature | SupportedInstanceFeaturesFreeMembers
      | InstanceGetWGSLLanguageFeatures | InstanceHasWGSLLanguageFeature
      | SupportedWGSLLanguageFeaturesFreeMembers
      | ExternalTexture(AddRef|Release) | TextureGetTextureBindingViewDimension
    )\(""",
    re.VERBOSE,
)
C_LIMITS = {"UINT32_MAX": 2**32 - 1, "UINT64_MAX": 2**64 - 1, "SIZE_MAX": 2 * sys.maxsize + 1}


@dataclass(frozen=True)
class Release:
    """Where upstream's files are. ``platform`` is the wheel tag that they were built for, if known."""

    library: Path
    version: int
    headers: list[Path]
    licences: list[Path]
    platform: str | None


def find_release() -> Release:
    if not (folder := os.environ.get("WGPU_NATIVE_FFI_RELEASE")):
        return wheel_release(metadata.distribution("wgpu"))
    root = Path(folder).resolve()
    for wheel in metadata.distributions(name="wgpu", path=[str(root)]):
        return wheel_release(wheel)
    library = find_file(root, LIBRARIES[OWN_SUFFIX])
    version = ctypes.CDLL(str(library)).wgpuGetVersion()
    headers = [find_file(root, name) for name in HEADERS]
    return Release(library, version, headers, sorted(root.glob("LICENSE*")), None)


def wheel_release(wheel: metadata.Distribution) -> Release:
    root = Path(str(wheel.locate_file("wgpu")))
    tag = re.search(r"^Tag: \w+-\w+-(\S+)", wheel.read_text("WHEEL") or "", re.MULTILINE)
    backend = (root / "backends/wgpu_native/__init__.py").read_text(encoding="utf-8")
    [dotted] = re.findall(r'^__version__ = "(.*)"', backend, re.MULTILINE)
    return Release(
        find_file(root / "resources", "*wgpu_native-release.*"),
        int.from_bytes(map(int, dotted.split("."))),
        [find_file(root / "resources", name) for name in HEADERS],
        [Path(file.locate()) for file in wheel.files or () if file.name == "LICENSE"],
        tag[1] if tag else None,
    )


def find_file(root: Path, pattern: str) -> Path:
    found = sorted(root.rglob(pattern))
    if not found:
        raise SystemExit(
            f"No {pattern} under {root}. Set WGPU_NATIVE_FFI_RELEASE to an unpacked release of "
            f"wgpu-native {MAJOR_VERSION} for this platform."
        )
    return found[0]


def checked_version(release: Release) -> int:
    if release.version >> 24 != MAJOR_VERSION:
        found = ".".join(map(str, release.version.to_bytes(4, "big")))
        raise SystemExit(f"{release.library} is wgpu-native {found}; this package needs {MAJOR_VERSION}.x.")
    return release.version


def evaluate(node: ast.expr) -> int:
    """The value of a header's integer expression, which is also valid Python."""
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.Name(name):
            return C_LIMITS[name]
        case ast.Call(ast.Name("UINT32_C"), [argument]):
            return evaluate(argument)
        case ast.BinOp(left, ast.LShift(), right):
            return evaluate(left) << evaluate(right)
        case ast.BinOp(left, ast.BitOr(), right):
            return evaluate(left) | evaluate(right)
    raise SystemExit(f"Cannot evaluate {ast.unparse(node)} in wgpu-native's headers.")


def declarations(header: str) -> str:
    """A header's text, reduced to what cffi's parser accepts."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL).replace("\\\n", "")
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)

    # cffi evaluates no expressions, and has no float constants: the one NAN is left out.
    flag = re.compile(r"^static const \w+ (\w+) = ([^;]+);", re.MULTILINE)
    macro = re.compile(r"^#define (WGPU_\w+) (\((?!NAN).*\))\s*$", re.MULTILINE)
    constants = [
        f"#define {name} {evaluate(ast.parse(f'({value})', mode='eval').body)}"
        for name, value in macro.findall(text) + flag.findall(text)
    ]

    text = re.sub(r"^\s*#.*", "", flag.sub("", text), flags=re.MULTILINE)
    text = re.sub(r"\bWGPU_(EXPORT|NULLABLE|\w+_ATTRIBUTE)\b", "", text)
    kept = [statement for statement in text.split(";") if not STUBS.search(statement)]
    return "\n".join([";".join(kept), *constants, ""])


def generate(package: Path) -> None:
    """Write ``_ffi.py`` and ``upstream/`` into the folder of ``wgpu_native_ffi.native``."""
    release = find_release()
    builder = cffi.FFI()
    for header in release.headers:
        builder.cdef(declarations(header.read_text(encoding="utf-8")))
    builder.cdef(f"#define WGPU_NATIVE_FFI_ABI_VERSION {checked_version(release)}")
    builder.set_source("wgpu_native_ffi.native._ffi", None)

    upstream = package / "upstream"
    shutil.rmtree(upstream, ignore_errors=True)
    notices = [ROOT / "THIRD_PARTY.md", *release.licences]
    for folder, files in {"include": release.headers, "licenses": notices}.items():
        (upstream / folder).mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, upstream / folder / file.name)
    # The library has no SONAME, so this file name is the one that hosts link against.
    shutil.copy(release.library, upstream / LIBRARIES[release.library.suffix])
    builder.emit_python_code(str(package / "_ffi.py"))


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


if __name__ == "__main__":
    generate(ROOT / NATIVE_PACKAGE)
