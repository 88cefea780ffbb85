"""The ways to encode vectors for a screen. docs/architecture.md says how to add one."""

from .base import Quantizer
from .int8 import Int8

# Those that compress. An index keeps the codes of the first that pays for its rows.
QUANTIZERS: tuple[type[Quantizer], ...] = (Int8,)
