"""GPU compute and vector search on any GPU, through cffi and wgpu-native.

Each public name is imported on first use, so ``ffi`` and ``lib`` load in milliseconds and without NumPy.
"""

import os as _os

# Only a clone of the repository has the build script beside the package.
if _os.path.exists(_os.path.join(_os.path.dirname(__file__), _os.pardir, "build_ffi.py")):
    from ._source_tree import defer_to_installed_package as _defer_to_installed_package

    _defer_to_installed_package()

from .errors import (
    DeviceLostError,
    DeviceRequestError,
    DimensionMismatchError,
    GpuError,
    GpuTimeoutError,
    IndexFileError,
    InputError,
    LibraryError,
    NoAdapterError,
    OutOfMemoryError,
    ShaderError,
    StateError,
    ValidationError,
)

__version__ = "0.3.0"

# The public names that load on first use, by the module that defines them.
_LAZY_NAMES = {
    "native": ("ffi", "lib", "get_include", "get_library", "native_version"),
    "gpu.runtime.adapter": ("AdapterInfo", "adapters"),
    "gpu.availability": ("is_available",),
    "gpu.buffer": ("Buffer",),
    "gpu.default": ("default_device", "init"),
    "gpu.device": ("Device",),
    "gpu.kernel": ("Binding", "Kernel", "Module"),
    "gpu.pending": ("PendingRead",),
    "gpu.sequence": ("Sequence", "Step"),
    "gpu.texture": ("Sampler", "Texture"),
    "compute": ("matmul", "norms", "pairwise_scores", "to_float16", "to_float32"),
    "search.accelerator": ("GpuAccelerator",),
    "search.flat": ("FlatIndex",),
    "search.kmeans": ("Clusters", "kmeans"),
    "search.ivf": ("IvfIndex",),
    "search.quantized": ("QuantizedIndex",),
    "search.binary": ("BinaryIndex",),
    "search.recall": ("QuantizedTuning", "Tuning"),
    "readers": ("VectorFile", "read_vectors"),
    "search.files.folder_reader": ("open_index",),
    "search.files.loading": ("load_index",),
    "search.rows.filters": ("Filter",),
    "search.pairs": ("Pairs",),
    "search.request": ("Neighbors",),
    "search.knn": ("knn",),
    # These need an extra, so they are not in __all__.
    "integrations.dask": ("ShardedIndex",),
    "integrations.faiss": ("from_faiss",),
    "integrations.sklearn": ("NeighborsTransformer",),
}

__all__ = [
    "AdapterInfo",
    "BinaryIndex",
    "Binding",
    "Buffer",
    "Clusters",
    "Device",
    "DeviceLostError",
    "DeviceRequestError",
    "DimensionMismatchError",
    "Filter",
    "FlatIndex",
    "GpuAccelerator",
    "GpuError",
    "GpuTimeoutError",
    "IndexFileError",
    "InputError",
    "IvfIndex",
    "Kernel",
    "LibraryError",
    "Module",
    "Neighbors",
    "NoAdapterError",
    "OutOfMemoryError",
    "Pairs",
    "PendingRead",
    "QuantizedIndex",
    "QuantizedTuning",
    "Sampler",
    "Sequence",
    "ShaderError",
    "StateError",
    "Step",
    "Texture",
    "Tuning",
    "ValidationError",
    "VectorFile",
    "adapters",
    "default_device",
    "ffi",
    "get_include",
    "get_library",
    "init",
    "is_available",
    "kmeans",
    "knn",
    "lib",
    "load_index",
    "matmul",
    "native_version",
    "norms",
    "open_index",
    "pairwise_scores",
    "read_vectors",
    "to_float16",
    "to_float32",
]

# Type checkers and editors read the imports below. Defining the flag here avoids importing typing, which is
# slow. Without the annotation, the completion library jedi would skip the block.
TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from . import compute as compute
    from .compute import matmul, norms, pairwise_scores, to_float16, to_float32
    from .gpu.availability import is_available
    from .gpu.buffer import Buffer
    from .gpu.default import default_device, init
    from .gpu.device import Device
    from .gpu.kernel import Binding, Kernel, Module
    from .gpu.pending import PendingRead
    from .gpu.runtime.adapter import AdapterInfo, adapters
    from .gpu.sequence import Sequence, Step
    from .gpu.texture import Sampler, Texture
    from .integrations.dask import ShardedIndex as ShardedIndex
    from .integrations.faiss import from_faiss as from_faiss
    from .integrations.sklearn import NeighborsTransformer as NeighborsTransformer
    from .native import ffi, get_include, get_library, lib, native_version
    from .readers import VectorFile, read_vectors
    from .search.accelerator import GpuAccelerator
    from .search.binary import BinaryIndex
    from .search.files.folder_reader import open_index
    from .search.files.loading import load_index
    from .search.flat import FlatIndex
    from .search.ivf import IvfIndex
    from .search.kmeans import Clusters, kmeans
    from .search.knn import knn
    from .search.pairs import Pairs
    from .search.quantized import QuantizedIndex
    from .search.recall import QuantizedTuning, Tuning
    from .search.request import Neighbors
    from .search.rows.filters import Filter
else:

    def __getattr__(name: str) -> object:
        """Import a public name, and store it so that later uses find it directly."""
        if name == "compute":
            return __import__(f"{__name__}.compute", fromlist=[name])
        for module_name, names in _LAZY_NAMES.items():
            if name in names:
                module = __import__(f"{__name__}.{module_name}", fromlist=[name])
                value = getattr(module, name)
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
