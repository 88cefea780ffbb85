"""Reads the WGSL files that come with the package.

A shader's name is its folder and its file's stem, such as "search/top_k".
"""

from functools import cache
from importlib import resources

SHADER_FOLDER = resources.files("wgpu_native_ffi.shaders")
# The gpu/ layer runs these kernels itself. They are plain WGSL, which needs no preprocessing.
RUNTIME_KERNELS = ("runtime/copy", "runtime/indirect", "runtime/probe", "runtime/receipt")


@cache
def read_wgsl(name: str) -> str:
    """Return the text of the shader ``name``, before any preprocessing."""
    path_parts = f"{name}.wgsl".split("/")
    return SHADER_FOLDER.joinpath(*path_parts).read_text(encoding="utf-8")


def kernel_names() -> list[str]:
    """Return the sorted names of the shaders that have an entry point. The others are only included."""
    folders = [entry for entry in SHADER_FOLDER.iterdir() if entry.is_dir()]
    paths = [f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir()]
    names = [path.removesuffix(".wgsl") for path in paths if path.endswith(".wgsl")]
    return sorted(name for name in names if "@compute" in read_wgsl(name))


def shader_stem(name: str) -> str:
    """Return a shader's name without its folder."""
    return name.rpartition("/")[2]
