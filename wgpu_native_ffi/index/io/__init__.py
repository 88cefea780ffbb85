"""Files: those of indexes, and in reading/, those of vectors."""
