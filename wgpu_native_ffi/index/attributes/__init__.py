"""Typed values beside each row, and the ``where=`` filters over them. docs/filters.md has the rules."""
