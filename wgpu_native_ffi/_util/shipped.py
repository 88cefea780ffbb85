"""The WGSL files that come with the package."""

from functools import cache
from importlib import resources

FOLDER = resources.files("wgpu_native_ffi.shaders")
RUNTIME_KERNELS = ("indirect", "probe", "receipt")  # gpu/ runs them, and they are plain WGSL.


@cache
def read_wgsl(name: str) -> str:
    return FOLDER.joinpath(f"{name}.wgsl").read_text(encoding="utf-8")
