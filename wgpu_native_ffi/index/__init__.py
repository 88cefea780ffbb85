"""Holds only `loading.from_bytes`, which stored pickles of indexes name. The indexes are in search/."""
