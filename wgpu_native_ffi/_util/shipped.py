"""The WGSL files that come with the package. A file's name is its folder and stem, such as "search/top_k"."""

from functools import cache
from importlib import resources

FOLDER = resources.files("wgpu_native_ffi.shaders")
RUNTIME_KERNELS = ("runtime/indirect", "runtime/probe", "runtime/receipt")  # Plain WGSL, which gpu/ runs


@cache
def read_wgsl(name: str) -> str:
    return FOLDER.joinpath(*f"{name}.wgsl".split("/")).read_text(encoding="utf-8")


def kernel_names() -> list[str]:
    """The files that have an entry point. The others are included by them."""
    files = (
        f"{folder.name}/{each.name}"
        for folder in FOLDER.iterdir()
        if folder.is_dir()
        for each in folder.iterdir()
    )
    names = (each.removesuffix(".wgsl") for each in files if each.endswith(".wgsl"))
    return sorted(name for name in names if "@compute" in read_wgsl(name))


def stem(name: str) -> str:
    return name.rpartition("/")[2]
