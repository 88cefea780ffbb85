"""Indexes. This layer checks input once and owns the ids; engines do the computing."""

from . import binary, flat, ivf, quantized  # noqa: F401 - Each kind of index enters `loading.KINDS`.
