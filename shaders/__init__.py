"""The WGSL kernels. This file makes the folder a package, so that it is found however it is installed."""
