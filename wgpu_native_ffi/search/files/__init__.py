"""The files of indexes. docs/files.md has the format."""
