"""What a WGSL module declares. The library's reflection calls are stubs, so the text is read here."""

from .syntax import Declarations

__all__ = ["Declarations"]
