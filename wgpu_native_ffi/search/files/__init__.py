"""Saving and loading indexes. docs/files.md describes the format.

container.py reads and writes the archive's arrays, and contents.py gives them their meaning. quantized.py
adds the arrays of a quantized index, mapped.py reads rows in place, and loading.py opens an index of any
kind.
"""
