"""The texts and metadata of a LangChain store, in SQLite.

The index's change is the store's only commit point. A document is never overwritten: each new version gets
the next number, and is written before the index changes. A version is *current* if the index has its id, and
it is the last that has been committed. So a change that fails leaves only versions that nothing reads.
"""

from __future__ import annotations

import json
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._util.locks import ForkSafeLock
from ..errors import InputError
from ..search.files.container import BLOCK_BYTES, Reader, Writer
from ..search.index import Index

ARRAY = "documents"  # In an index file, this array has the bytes of a database of the current versions.
# With a larger cache at a commit, SQLite would put writes off, and a full disk would make reads fail.
SCHEMA = """
    PRAGMA foreign_keys = ON;
    PRAGMA cache_size = 4;
    CREATE TABLE versions (number INTEGER PRIMARY KEY, id TEXT NOT NULL, document TEXT NOT NULL);
    CREATE INDEX versions_by_id ON versions (id, number);
    CREATE TABLE nested_keys (
        number INTEGER REFERENCES versions ON DELETE CASCADE, key TEXT, PRIMARY KEY (number, key)
    );
    CREATE INDEX nested_keys_by_key ON nested_keys (key);
"""


class DocumentVersion(NamedTuple):
    """A document as JSON, with the keys of its metadata that hold a list or a dict."""

    id: str
    json: str
    nested_keys: list[str]

    @classmethod
    def of(cls, an_id: str, text: str, metadata: dict[str, Any]) -> DocumentVersion:
        return cls(an_id, text, [key for key, value in metadata.items() if isinstance(value, list | dict)])

    @classmethod
    def checked(cls, an_id: str, text: Any, metadata: Any) -> DocumentVersion:
        """Encode a user's document, or raise if it would not come back as it was given."""
        if not isinstance(text, str):
            raise InputError(f"The text of {an_id!r} must be a string, not {text!r:.80}.")
        if not isinstance(metadata, Mapping):
            raise InputError(f"The metadata of {an_id!r} must be a dict, not {metadata!r:.80}.")
        plain = _plain(an_id, metadata)
        return cls.of(an_id, json.dumps({"page_content": text, "metadata": plain}), plain)


def _plain(an_id: str, value: Any) -> Any:
    """Convert metadata to JSON's own types."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUO":
        return _plain(an_id, value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(an_id, item) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise InputError(f"The metadata of {an_id!r} has the key {key!r:.80}. Keys must be strings.")
        return {key: _plain(an_id, item) for key, item in value.items()}
    raise InputError(f"The metadata of {an_id!r} has {value!r:.80}, which JSON cannot hold. Pass it as text.")


class Documents(ForkSafeLock):
    """A private database, in a temporary file that SQLite deletes however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        self.committed = 0  # Versions with a lower number have been committed.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(SCHEMA)

    @contextmanager
    def _transaction(self, is_write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._database as database:
                if is_write:
                    database.execute("PRAGMA cache_size = 4000")
                yield database
                if is_write:
                    database.execute("PRAGMA cache_size = 4")
        except sqlite3.OperationalError as error:
            raise OSError(f"The documents' temporary file cannot be written: {error}.") from error

    def stage(self, versions: Iterable[DocumentVersion]) -> None:
        """Write new versions. They count once the caller has added their number to ``committed``."""
        keys: list[tuple[int, str]] = []

        def rows() -> Iterator[tuple[int, str, str]]:
            for number, version in enumerate(versions, self.committed):
                keys.extend((number, ascii(str.__str__(key))) for key in version.nested_keys)
                yield number, version.id, version.json

        with self.lock, self._transaction(is_write=True) as database:
            database.execute("DELETE FROM versions WHERE number >= ?", [self.committed])  # Of a failed change
            database.executemany("INSERT INTO versions VALUES (?, ?, ?)", rows())
            database.executemany("INSERT INTO nested_keys VALUES (?, ?)", keys)

    def prune(self, ids: Iterable[str], below: int) -> None:
        """Drop some ids' versions below a number. They are not current, so a full disk does no harm."""
        with self.lock, suppress(OSError), self._transaction(is_write=True) as database:
            database.executemany("DELETE FROM versions WHERE id = ? AND number < ?", zip(ids, repeat(below)))

    def current_json(self, an_id: str) -> str:
        """Look up the document of an id that the index has."""
        query = "SELECT document FROM versions WHERE id = ? AND number < ? ORDER BY number DESC LIMIT 1"
        with self.lock, self._transaction() as database:
            row = database.execute(query, [an_id, self.committed]).fetchone()
        if row is None:
            raise InputError(f"The id {an_id!r:.80} has no document. Add rows through the store.")
        return str(row[0])

    def id_with_nested(self, index: Index, key: str) -> str | None:
        """Find a current document whose metadata has a list or a dict under this key."""
        query = "SELECT id, document FROM nested_keys JOIN versions USING (number) WHERE key = ?"
        with self.lock, self._transaction() as database, closing(database.cursor()) as rows:
            rows.execute(query, [ascii(key)])
            return next(
                (an_id for an_id, text in rows if an_id in index and text == self.current_json(an_id)), None
            )

    def write(self, index: Index, writer: Writer) -> None:
        """Add the current versions to an index file."""
        query = "SELECT id, document, MAX(number) FROM versions WHERE number < ? GROUP BY id"
        present = set(index)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, ARRAY)
            with closing(sqlite3.connect(path)) as saved, self.lock, self._transaction() as database:
                saved.execute("CREATE TABLE documents (id TEXT PRIMARY KEY, document TEXT NOT NULL)")
                rows = (row[:2] for row in database.execute(query, [self.committed]) if row[0] in present)
                saved.executemany("INSERT INTO documents VALUES (?, ?)", rows)
                saved.commit()
            with path.open("rb") as file:
                blocks = iter(partial(file.read, BLOCK_BYTES), b"")
                arrays = (np.frombuffer(block, np.uint8) for block in blocks)
                writer.blocks(ARRAY, (path.stat().st_size,), np.uint8, arrays)

    def read(self, index: Index, reader: Reader) -> None:
        """Copy a loaded index's documents from its file. No trigger or view of the file's is kept."""
        if ARRAY not in reader:
            raise reader.error("is an index without documents. Open it with load_index")
        unmatched = set(index)

        def versions(saved: sqlite3.Connection) -> Iterator[DocumentVersion]:
            try:
                stored = saved.execute("SELECT id, document FROM documents")
                for an_id, text in (row for row in stored if row[0] in unmatched):
                    unmatched.remove(an_id)
                    yield DocumentVersion.of(an_id, text, json.loads(text)["metadata"])
            except (sqlite3.DatabaseError, ValueError, KeyError, TypeError, AttributeError) as error:
                raise reader.damaged(f"its documents cannot be read: {error}") from None

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, ARRAY)
            with path.open("wb") as file:
                file.writelines(block.data for block in reader.blocks(ARRAY, np.uint8))
            with closing(sqlite3.connect(path)) as saved:
                self.stage(versions(saved))
        self.committed = len(index)
        index.remove(unmatched)  # Release 0.2.0 could save a row whose addition had failed.

    def close(self) -> None:
        with self.lock:
            self._database.close()
