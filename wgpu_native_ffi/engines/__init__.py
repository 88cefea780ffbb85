"""One narrow protocol for holding and searching rows, on WebGPU and on NumPy."""
