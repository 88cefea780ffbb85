"""Reducing the headers to the declarations that cffi takes."""

from __future__ import annotations

import ast
import re
import sys

import cffi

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


def constants(builder: cffi.FFI, declared: str) -> dict[str, int]:
    """Every enum member, flag and integer macro of ``declared``, which ``builder`` has parsed."""
    found = {name: int(value) for name, value in re.findall(r"^#define (\w+) (\d+)$", declared, re.MULTILINE)}
    for name in re.findall(r"typedef enum (\w+)", declared):
        found |= builder.typeof(name).relements
    return found
