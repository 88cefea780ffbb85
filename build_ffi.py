"""Build step: derive an ABI-mode cffi module from wgpu-native's headers, and bundle the library.

Nothing is compiled. The library and its two headers come from the pinned ``wgpu`` wheel, or from the
folder that ``WGPU_NATIVE_FFI_RELEASE`` names: an unpacked upstream release, or an unpacked ``wgpu`` wheel.
Such a wheel may be another platform's, as its library is not loaded.
"""

from __future__ import annotations

import ast
import ctypes
import keyword
import math
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import cffi
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

# Finding upstream's library and headers

HEADERS = ("webgpu.h", "wgpu.h")
# The names that native/loader.py looks for
LIBRARIES = {".dll": "wgpu_native.dll", ".dylib": "libwgpu_native.dylib", ".so": "libwgpu_native.so"}
OWN_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")

# The Python layer and the list of functions that abort are written for this major version of wgpu-native.
MAJOR_VERSION = 29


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


# Reducing the headers to the declarations that cffi takes

# Exported, but they abort the process when called, so they are left undeclared.
UNIMPLEMENTED = re.compile(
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
    kept = [statement for statement in text.split(";") if not UNIMPLEMENTED.search(statement)]
    return "\n".join([";".join(kept), *constants, ""])


def integer_constants(builder: cffi.FFI, declared: str) -> dict[str, int]:
    """Every enum member, flag and integer macro of ``declared``, which ``builder`` has parsed."""
    found = {name: int(value) for name, value in re.findall(r"^#define (\w+) (\d+)$", declared, re.MULTILINE)}
    for name in re.findall(r"typedef enum (\w+)", declared):
        found |= builder.typeof(name).relements
    return found


# The values of the headers' *_INIT macros, as a Python module

_MACRO = re.compile(r"^#define (WGPU_\w+_INIT) (_wgpu_MAKE_INIT_STRUCT\((\w+),.*)", re.MULTILINE)
# These turn a macro's body into a Python call with a keyword for each member.
_TO_PYTHON = {
    r"_wgpu_MAKE_INIT_STRUCT\(\w+, \{": "struct(",
    r"\}\)": ")",
    r"/\*\.(\w+)=\*/": r"\1=",
    r"_wgpu_COMMA": ",",
    r"_wgpu_ENUM_ZERO_INIT\(\w+\)|_wgpu_STRUCT_ZERO_INIT|\bNULL\b": "0",
    r"\(WGPUSType\)": "",
    r"(\d\.)f\b": r"\1",
}


def defaults_module(text: str, constants: Mapping[str, int]) -> str:
    macros = _MACRO.findall(text.replace("\\\n", ""))
    bodies = {macro: _parsed(body) for macro, body, _ in macros}
    known = {**constants, **dict.fromkeys(re.findall(r"#define (\w+) \(NAN\)", text), math.nan)}

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name) if name in known:
                return known[name]
            case ast.Name(name) if name in bodies:
                return value(bodies[name])
            case ast.Call(_, [], members):
                return {each.arg: found for each in members if (found := value(each.value))}
        raise SystemExit(f"Cannot evaluate {ast.unparse(node)} in an INIT macro of wgpu-native's headers.")

    lines = "".join(f"    {struct!r}: {value(bodies[macro])!r},\n" for macro, _, struct in macros)
    return (
        '"""Generated from the INIT macros of webgpu.h and wgpu.h: the members that are not 0."""\n'
        "from math import nan\nfrom typing import Any\n\n"
        f"DEFAULTS: dict[str, dict[str, Any]] = {{\n{lines}}}\n"
    )


def _parsed(body: str) -> ast.expr:
    for pattern, replacement in _TO_PYTHON.items():
        body = re.sub(pattern, replacement, body)
    return ast.parse(body, mode="eval").body


# Type stubs for lib. Each kind of handle has a class; structs and other pointers are Any

_HANDLE = re.compile(r"typedef struct \w+Impl\s*\*\s*(\w+)")
_FUNCTION = re.compile(r"^\s*([\w *]+?)\s*\b(wgpu\w+)\(([^)]*)\)", re.MULTILINE)


def stubs_module(builder: cffi.FFI, declared: str, constants: Iterable[str]) -> str:
    handles = _HANDLE.findall(declared)
    lines = [
        '"""Generated from webgpu.h and wgpu.h. These classes exist only for type checkers and editors."""',
        "from typing import Any, SupportsFloat, SupportsIndex",
        *(f"class {name}: ..." for name in handles),
        "class Lib:",
        *(f"    {name}: int" for name in constants),
    ]
    for result, name, listed in _FUNCTION.findall(declared):
        parameters = re.findall(r"\s*([^,]*?[\s*])(\w+)\s*(?:,|$)", listed)
        typed = "".join(
            f"{each}{'_' * keyword.iskeyword(each)}: {_annotation(builder, kind, handles, is_input=True)}, "
            for kind, each in parameters
        )
        returned = _annotation(builder, result, handles, is_input=False)
        lines.append(f"    def {name}(self, {typed}/) -> {returned}:")
        lines.append(f'        """{result} {name}({" ".join(listed.split())})"""')
    return "\n".join([*lines, ""])


def _annotation(builder: cffi.FFI, declared: str, handles: Collection[str], is_input: bool) -> str:
    if declared.strip() in handles:
        return declared.strip()
    kind = builder.typeof(declared)
    if kind.cname in ("float", "double"):
        return "SupportsFloat" if is_input else "float"
    if kind.kind in ("primitive", "enum"):
        return "SupportsIndex" if is_input else "int"
    return "None" if kind.kind == "void" else "Any"


# Writing the binding, as a step of the build

ROOT = Path(__file__).resolve().parent
NATIVE_PACKAGE = Path("wgpu_native_ffi", "native")


def generate(package: Path) -> None:
    """Write the binding, its type stubs, the structs' defaults and ``upstream/`` into ``native``'s folder."""
    release = find_release()
    texts = [header.read_text(encoding="utf-8") for header in release.headers]
    declared = "".join(map(declarations, texts))
    declared += f"#define WGPU_NATIVE_FFI_ABI_VERSION {checked_version(release)}\n"
    builder = cffi.FFI()
    builder.cdef(declared)
    builder.set_source("wgpu_native_ffi.native._ffi", None)
    constants = integer_constants(builder, declared)

    _copy_upstream(release, package / "upstream")
    builder.emit_python_code(str(package / "_ffi.py"))
    (package / "_defaults.py").write_text(defaults_module("".join(texts), constants), encoding="utf-8")
    (package / "webgpu.pyi").write_text(stubs_module(builder, declared, constants), encoding="utf-8")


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
