"""The build step, which derives an ABI-mode cffi module from wgpu-native's headers and bundles the library.

Nothing is compiled. The library and its two headers come from the pinned ``wgpu`` wheel, or from the
folder that ``WGPU_NATIVE_FFI_RELEASE`` names: an unpacked upstream release, or an unpacked ``wgpu`` wheel.
Such a wheel may be another platform's, as its library is not loaded.

`generate` writes these into wgpu_native_ffi/native/:

    _ffi.py        the cffi module
    _defaults.py   the structs' default values, from the headers' ``*_INIT`` macros, and their flags' types
    webgpu.pyi     the type stubs for ``lib``
    upstream/      the library, its headers and its licences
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
# The library's file name, by its suffix. These must be the names that native/loader.py looks for.
LIBRARY_NAMES = {".dll": "wgpu_native.dll", ".dylib": "libwgpu_native.dylib", ".so": "libwgpu_native.so"}
THIS_PLATFORM_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")

# The Python layer and the list of functions that abort are written for this major version of wgpu-native.
MAJOR_VERSION = 29


@dataclass(frozen=True)
class Release:
    """The files of one release of wgpu-native."""

    library: Path
    version: int  # As wgpuGetVersion gives it: a byte for each of four parts, with the major version highest.
    headers: list[Path]
    licences: list[Path]
    platform: str | None  # The wheel tag of the platform that the library was built for, if it is known.


def find_release() -> Release:
    """Return the release that WGPU_NATIVE_FFI_RELEASE names, or else that of the installed ``wgpu`` wheel."""
    folder = os.environ.get("WGPU_NATIVE_FFI_RELEASE")
    if not folder:
        return release_from_wheel(metadata.distribution("wgpu"))

    root = Path(folder).resolve()
    wheels = list(metadata.distributions(name="wgpu", path=[str(root)]))
    if wheels:
        return release_from_wheel(wheels[0])

    library = find_file(root, LIBRARY_NAMES[THIS_PLATFORM_SUFFIX])
    return Release(
        library=library,
        version=ctypes.CDLL(str(library)).wgpuGetVersion(),
        headers=[find_file(root, name) for name in HEADERS],
        licences=sorted(root.glob("LICENSE*")),
        platform=None,
    )


def release_from_wheel(wheel: metadata.Distribution) -> Release:
    """Return the release that a ``wgpu`` wheel bundles, without loading its library."""
    root = Path(str(wheel.locate_file("wgpu")))
    platform_match = re.search(r"^Tag: \w+-\w+-(\S+)", wheel.read_text("WHEEL") or "", re.MULTILINE)
    backend_source = (root / "backends/wgpu_native/__init__.py").read_text(encoding="utf-8")
    [dotted_version] = re.findall(r'^__version__ = "(.*)"', backend_source, re.MULTILINE)
    return Release(
        library=find_file(root / "resources", "*wgpu_native-release.*"),
        version=int.from_bytes(map(int, dotted_version.split("."))),
        headers=[find_file(root / "resources", name) for name in HEADERS],
        licences=[Path(file.locate()) for file in wheel.files or () if file.name == "LICENSE"],
        platform=platform_match[1] if platform_match else None,
    )


def find_file(root: Path, pattern: str) -> Path:
    """Return the first file anywhere under ``root`` whose name matches the glob ``pattern``."""
    matches = sorted(root.rglob(pattern))
    if not matches:
        raise SystemExit(
            f"No {pattern} under {root}. Set WGPU_NATIVE_FFI_RELEASE to an unpacked release of "
            f"wgpu-native {MAJOR_VERSION} for this platform."
        )
    return matches[0]


def checked_version(release: Release) -> int:
    """Return the release's version, or stop the build if its major version is not the supported one."""
    major_version = release.version >> 24
    if major_version != MAJOR_VERSION:
        dotted = ".".join(map(str, release.version.to_bytes(4, "big")))
        raise SystemExit(f"{release.library} is wgpu-native {dotted}; this package needs {MAJOR_VERSION}.x.")
    return release.version


# Reducing the headers to the declarations that cffi takes

# The library exports these functions, but they abort the process when called, so they are left undeclared.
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
# The limits from <stdint.h> that the headers use. SIZE_MAX is that of the Python that runs the build.
C_LIMITS = {"UINT32_MAX": 2**32 - 1, "UINT64_MAX": 2**64 - 1, "SIZE_MAX": 2 * sys.maxsize + 1}

# These match the name and the expression of a constant. cffi has no float constants, so the one macro whose
# value is NAN is left out.
_FLAG_CONSTANT = re.compile(r"^static const \w+ (\w+) = ([^;]+);", re.MULTILINE)
_MACRO_CONSTANT = re.compile(r"^#define (WGPU_\w+) (\((?!NAN).*\))\s*$", re.MULTILINE)


def evaluate_integer(node: ast.expr) -> int:
    """Return the value of an integer expression from a header, which has been parsed as Python."""
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.Name(name):
            return C_LIMITS[name]
        case ast.Call(ast.Name("UINT32_C"), [argument]):
            return evaluate_integer(argument)
        case ast.BinOp(left, ast.LShift(), right):
            return evaluate_integer(left) << evaluate_integer(right)
        case ast.BinOp(left, ast.BitOr(), right):
            return evaluate_integer(left) | evaluate_integer(right)
    raise SystemExit(f"Cannot evaluate {ast.unparse(node)} in wgpu-native's headers.")


def extract_declarations(header: str) -> str:
    """Reduce a header's text to the declarations and constants that cffi's parser accepts."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)  # Remove the comments.
    text = text.replace("\\\n", "")  # Join the continued lines.
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)

    # cffi evaluates no expressions, so each constant becomes a #define of a plain number.
    defines = []
    for name, expression in _MACRO_CONSTANT.findall(text) + _FLAG_CONSTANT.findall(text):
        value = evaluate_integer(ast.parse(f"({expression})", mode="eval").body)
        defines.append(f"#define {name} {value}")
    text = _FLAG_CONSTANT.sub("", text)

    # cffi has no preprocessor, so the directives go, and so do the macros that only annotate declarations.
    text = re.sub(r"^\s*#.*", "", text, flags=re.MULTILINE)
    text = re.sub(r"\bWGPU_(EXPORT|NULLABLE|\w+_ATTRIBUTE)\b", "", text)
    statements = [statement for statement in text.split(";") if not UNIMPLEMENTED.search(statement)]
    return "\n".join([";".join(statements), *defines, ""])


def integer_constants(builder: cffi.FFI, declarations: str) -> dict[str, int]:
    """Return every enum member, flag and integer macro of ``declarations``, which ``builder`` has parsed."""
    defines = re.findall(r"^#define (\w+) (\d+)$", declarations, re.MULTILINE)
    constants = {name: int(value) for name, value in defines}
    for enum_name in re.findall(r"typedef enum (\w+)", declarations):
        constants |= builder.typeof(enum_name).relements  # This maps the members' names to their values.
    return constants


# Turning the headers' *_INIT macros into a Python module of default values

# This matches a macro's name, its body, and the name of the struct that it initializes.
_INIT_MACRO = re.compile(r"^#define (WGPU_\w+_INIT) (_wgpu_MAKE_INIT_STRUCT\((\w+),.*)", re.MULTILINE)
# In this order, these substitutions turn a macro's body into a Python call with a keyword for each member.
_MACRO_TO_PYTHON = {
    r"_wgpu_MAKE_INIT_STRUCT\(\w+, \{": "struct(",
    r"\}\)": ")",
    r"/\*\.(\w+)=\*/": r"\1=",  # The macros name each member in a comment, as in /*.size=*/0.
    r"_wgpu_COMMA": ",",
    r"_wgpu_ENUM_ZERO_INIT\(\w+\)|_wgpu_STRUCT_ZERO_INIT|\bNULL\b": "0",
    r"\(WGPUSType\)": "",
    r"(\d\.)f\b": r"\1",  # Python's floats have no suffix.
}


def generate_defaults(headers: str, constants: Mapping[str, int]) -> str:
    """Return the source of _defaults.py, from the text of the ``headers`` and their integer ``constants``."""
    macros = _INIT_MACRO.findall(headers.replace("\\\n", ""))
    bodies = {macro: _parse_macro_body(body) for macro, body, _ in macros}
    nan_names = re.findall(r"#define (\w+) \(NAN\)", headers)
    known_values = {**constants, **dict.fromkeys(nan_names, math.nan)}

    def evaluate(node: ast.expr) -> Any:
        """Return a number, or for a struct a dict of its members that are not 0."""
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name) if name in known_values:
                return known_values[name]
            case ast.Name(name) if name in bodies:
                return evaluate(bodies[name])
            case ast.Call(_, [], members):
                values = {member.arg: evaluate(member.value) for member in members}
                return {member_name: value for member_name, value in values.items() if value}
        raise SystemExit(f"Cannot evaluate {ast.unparse(node)} in an INIT macro of wgpu-native's headers.")

    entries = "".join(f"    {struct!r}: {evaluate(bodies[macro])!r},\n" for macro, _, struct in macros)
    return (
        '"""Generated from the INIT macros of webgpu.h and wgpu.h: the members that are not 0."""\n'
        "from math import nan\nfrom typing import Any\n\n"
        f"DEFAULTS: dict[str, dict[str, Any]] = {{\n{entries}}}\n"
    )


def _parse_macro_body(body: str) -> ast.expr:
    for pattern, replacement in _MACRO_TO_PYTHON.items():
        body = re.sub(pattern, replacement, body)
    return ast.parse(body, mode="eval").body


def generate_flag_types(declarations: str) -> str:
    """Return the source that names the type of each struct member that holds flags.

    cffi cannot tell: it resolves every such type to uint64_t.
    """
    flag_types = "|".join(re.findall(r"typedef WGPUFlags (\w+);", declarations))
    entries = []
    for struct, body in re.findall(r"typedef struct (\w+)\s*\{(.*?)\}\s*\1\b", declarations, re.DOTALL):
        for flag_type, member in re.findall(rf"\b({flag_types}) (\w+);", body):
            entries.append(f"    {(struct, member)!r}: {flag_type!r},\n")
    return f"\nFLAG_TYPES: dict[tuple[str, str], str] = {{\n{''.join(entries)}}}\n"


# Writing the type stubs for lib

_HANDLE_TYPEDEF = re.compile(r"typedef struct \w+Impl\s*\*\s*(\w+)")
# This matches a function's result type, its name, and its list of parameters.
_FUNCTION = re.compile(r"^\s*([\w *]+?)\s*\b(wgpu\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"\s*([^,]*?[\s*])(\w+)\s*(?:,|$)")  # This matches a parameter's type and name.


def generate_stubs(builder: cffi.FFI, declarations: str, constants: Iterable[str]) -> str:
    """Return the source of webgpu.pyi. Each type of handle gets a class. Structs and pointers are Any."""
    handles = _HANDLE_TYPEDEF.findall(declarations)
    lines = [
        '"""Generated from webgpu.h and wgpu.h. These classes exist only for type checkers and editors."""',
        "from typing import Any, SupportsFloat, SupportsIndex",
        *(f"class {name}: ..." for name in handles),
        "class Lib:",
        *(f"    {name}: int" for name in constants),
    ]

    for c_result, function, c_parameters in _FUNCTION.findall(declarations):
        parameters = ["self"]
        for c_type, name in _PARAMETER.findall(c_parameters):
            python_name = f"{name}_" if keyword.iskeyword(name) else name
            parameters.append(f"{python_name}: {_annotation_for(builder, c_type, handles, is_input=True)}")
        result = _annotation_for(builder, c_result, handles, is_input=False)
        lines.append(f"    def {function}({', '.join(parameters)}, /) -> {result}:")

        # The docstring is the C declaration, on one line.
        compact_parameters = " ".join(c_parameters.split())
        lines.append(f'        """{c_result} {function}({compact_parameters})"""')
    return "\n".join([*lines, ""])


def _annotation_for(builder: cffi.FFI, c_type: str, handles: Collection[str], is_input: bool) -> str:
    """Return the Python annotation for a C type, as a parameter if ``is_input`` and otherwise as a result."""
    if c_type.strip() in handles:
        return c_type.strip()
    parsed_type = builder.typeof(c_type)
    if parsed_type.cname in ("float", "double"):
        return "SupportsFloat" if is_input else "float"
    if parsed_type.kind in ("primitive", "enum"):
        return "SupportsIndex" if is_input else "int"
    return "None" if parsed_type.kind == "void" else "Any"


# Writing the binding, as a step of the build

ROOT = Path(__file__).resolve().parent
NATIVE_PACKAGE = Path("wgpu_native_ffi", "native")


def generate(package: Path) -> None:
    """Write the binding, its type stubs, the structs' defaults and ``upstream/`` into ``package``."""
    release = find_release()
    header_texts = [header.read_text(encoding="utf-8") for header in release.headers]
    declarations = "".join(map(extract_declarations, header_texts))
    # native/loader.py compares this constant with the version of the library that it loads.
    declarations += f"#define WGPU_NATIVE_FFI_ABI_VERSION {checked_version(release)}\n"

    builder = cffi.FFI()
    builder.cdef(declarations)
    builder.set_source("wgpu_native_ffi.native._ffi", None)  # Having no C source selects ABI mode.
    constants = integer_constants(builder, declarations)

    _copy_upstream(release, package / "upstream")
    builder.emit_python_code(str(package / "_ffi.py"))
    defaults = generate_defaults("".join(header_texts), constants) + generate_flag_types(declarations)
    (package / "_defaults.py").write_text(defaults, encoding="utf-8")
    stubs = generate_stubs(builder, declarations, constants)
    (package / "webgpu.pyi").write_text(stubs, encoding="utf-8")


def _copy_upstream(release: Release, upstream: Path) -> None:
    """Replace the folder ``upstream`` with the release's headers, licences and library."""
    shutil.rmtree(upstream, ignore_errors=True)
    notices = [ROOT / "THIRD_PARTY.md", *release.licences]
    for folder, files in {"include": release.headers, "licenses": notices}.items():
        (upstream / folder).mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, upstream / folder / file.name)

    # These forwarding headers let a C program include <webgpu/webgpu.h> as well as "webgpu.h".
    forwarding_folder = upstream / "include/webgpu"
    forwarding_folder.mkdir()
    for header in release.headers:
        (forwarding_folder / header.name).write_text(f'#include "../{header.name}"\n', encoding="utf-8")

    # The library has no SONAME, so this file name is the one that hosts link against.
    shutil.copy(release.library, upstream / LIBRARY_NAMES[release.library.suffix])


class BuildWithBinding(build_py):
    """Extends build_py to generate the binding. An editable install generates it in the source tree."""

    def run(self) -> None:
        super().run()
        root = ROOT if self.editable_mode else Path(self.build_lib)
        generate(root / NATIVE_PACKAGE)


class PlatformWheel(bdist_wheel):
    """Builds one wheel for each platform, which serves every Python 3."""

    def finalize_options(self) -> None:
        # Claiming to have extension modules makes this a platform wheel. Setting root_is_pure = False alone
        # would put the package under .data/purelib.
        self.distribution.has_ext_modules = lambda: True  # type: ignore[method-assign]
        super().finalize_options()

    def get_tag(self) -> tuple[str, str, str]:
        platform = find_release().platform
        if not platform:
            _, _, platform = super().get_tag()
        return "py3", "none", platform
