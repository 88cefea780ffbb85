"""The texts and metadata of a LangChain store, in SQLite."""

from __future__ import annotations

import json
import sqlite3
import tempfile
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._util.locks import ForkSafeLock
from ..errors import InputError
from ..index.io.container import BLOCK_BYTES, Reader, Writer

ARRAY = "documents"  # In an index file: the bytes of the database


class Documents(ForkSafeLock):
    """A private database, which SQLite keeps in a temporary file once it outgrows its cache."""

    def __init__(self) -> None:
        super().__init__()
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE documents (id TEXT PRIMARY KEY, document TEXT NOT NULL)")

    def change(self, new: dict[str, str], removed: Iterable[str], change_index: Callable[[], object]) -> None:
        """In one transaction, which fails if ``change_index`` does. ``new`` has results of `encoded`."""
        with self.lock, self._database as database:
            database.executemany("INSERT OR REPLACE INTO documents VALUES (?, ?)", new.items())
            database.executemany("DELETE FROM documents WHERE id = ?", zip(removed))
            change_index()

    def get(self, an_id: str) -> dict[str, Any] | None:
        with self.lock:
            row = self._database.execute("SELECT document FROM documents WHERE id = ?", [an_id]).fetchone()
        return json.loads(row[0]) if row else None

    def write(self, writer: Writer) -> None:
        with tempfile.TemporaryDirectory() as folder:
            with self.lock, closing(sqlite3.connect(path := Path(folder, ARRAY))) as copy:
                self._database.backup(copy)
            with path.open("rb") as file:
                blocks = (
                    np.frombuffer(each, np.uint8) for each in iter(partial(file.read, BLOCK_BYTES), b"")
                )
                writer.blocks(ARRAY, (path.stat().st_size,), np.uint8, blocks)

    def read(self, reader: Reader) -> None:
        """Only rows are copied, so no trigger or view of the file's ever runs on later changes."""
        if ARRAY not in reader:
            raise reader.error("is an index without documents. Open it with load_index")
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, ARRAY)).open("wb") as file:
                file.writelines(block.data for block in reader.blocks(ARRAY, np.uint8))
            try:
                with closing(sqlite3.connect(path)) as saved, self._database as database:
                    rows = saved.execute("SELECT id, document FROM documents")
                    database.executemany("INSERT INTO documents VALUES (?, ?)", rows)
            except sqlite3.DatabaseError as error:
                raise reader.damaged(f"its documents cannot be read: {error}") from None

    def close(self) -> None:
        with self.lock:
            self._database.close()


def encoded(an_id: str, text: str, metadata: dict[str, Any]) -> str:
    """As JSON."""

    def plain(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise InputError(
            f"The metadata of {an_id!r} has {value!r:.80}, which JSON cannot hold. Pass it as text."
        )

    return json.dumps({"page_content": text, "metadata": metadata}, default=plain)
