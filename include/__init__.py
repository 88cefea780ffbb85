"""The C header, installed inside the package."""
