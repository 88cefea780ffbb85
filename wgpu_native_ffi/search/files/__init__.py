"""Saving and loading indexes. docs/files.md describes the format.

container.py reads and writes the archive's arrays, and contents.py gives them their meaning, with strings.py
and columns.py. quantized.py adds the arrays of a quantized index, mapped.py reads rows in place, and
loading.py opens an index of any kind.

A persisted index is a folder with such a file as its snapshot. journal.py holds the changes since, which
records.py encodes. folder_writer.py keeps the folder up to date, and folder_reader.py opens it.
"""
