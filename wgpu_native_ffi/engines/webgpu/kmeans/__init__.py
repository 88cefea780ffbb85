"""k-means on the GPU."""

from .lloyd import WebGpuClustering

__all__ = ["WebGpuClustering"]
