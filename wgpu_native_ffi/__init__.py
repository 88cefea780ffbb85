"""GPU compute and vector search on any GPU, through cffi and wgpu-native.

Names load on first use, so ``ffi`` and ``lib`` come in milliseconds and without NumPy.
"""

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

_HOMES = {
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
    "ops": ("matmul", "norms", "pairwise_scores", "to_float16", "to_float32"),
    "accelerator": ("GpuAccelerator",),
    "index.flat": ("FlatIndex",),
    "clustering": ("Clusters", "kmeans"),
    "index.ivf": ("IvfIndex",),
    "index.quantized": ("QuantizedIndex",),
    "index.binary": ("BinaryIndex",),
    "index.tuning": ("QuantizedTuning", "Tuning"),
    "index.io.reading": ("VectorFile", "read_vectors"),
    "index.loading": ("load_index",),
    "index.filters": ("Filter",),
    "index.radius": ("Pairs",),
    "index.neighbors": ("Neighbors",),
    "streaming": ("knn",),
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
    "pairwise_scores",
    "read_vectors",
    "to_float16",
    "to_float32",
]

TYPE_CHECKING: bool = False  # Without the annotation, jedi would skip the block below.
if TYPE_CHECKING:
    from .accelerator import GpuAccelerator
    from .clustering import Clusters, kmeans
    from .gpu.availability import is_available
    from .gpu.buffer import Buffer
    from .gpu.default import default_device, init
    from .gpu.device import Device
    from .gpu.kernel import Binding, Kernel, Module
    from .gpu.pending import PendingRead
    from .gpu.runtime.adapter import AdapterInfo, adapters
    from .gpu.sequence import Sequence, Step
    from .gpu.texture import Sampler, Texture
    from .index.binary import BinaryIndex
    from .index.filters import Filter
    from .index.flat import FlatIndex
    from .index.io.reading import VectorFile, read_vectors
    from .index.ivf import IvfIndex
    from .index.loading import load_index
    from .index.neighbors import Neighbors
    from .index.quantized import QuantizedIndex
    from .index.radius import Pairs
    from .index.tuning import QuantizedTuning, Tuning
    from .integrations.dask import ShardedIndex as ShardedIndex
    from .integrations.faiss import from_faiss as from_faiss
    from .integrations.sklearn import NeighborsTransformer as NeighborsTransformer
    from .native import ffi, get_include, get_library, lib, native_version
    from .ops import matmul, norms, pairwise_scores, to_float16, to_float32
    from .streaming import knn
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(__import__(f"{__name__}.{home}", fromlist=[name]), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
