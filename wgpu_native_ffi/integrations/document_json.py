"""Checks a LangChain document's text and metadata, and converts them to and from JSON.

JSON has no dates. So they are written as ISO text, and the document lists their places under "dates". Text
that merely looks like a date stays text.
"""

from __future__ import annotations

import datetime as dt
import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..search.rows.kinds import NAIVE, decode_datetimes, encode_datetime, is_value

MAX_DEPTH = 100  # The most levels of dicts and lists in metadata. Python's json recurses through them.


class DocumentVersion(NamedTuple):
    """One version of a document."""

    id: str
    json: str  # An object with "page_content", "metadata" and, if there are any, "dates"
    metadata: dict[str, Any]  # It has only JSON's types, dates and NumPy's floats.


def digest(text: str) -> int:
    """Return a 64-bit hash of some JSON. It names a document's version, and is that version's checksum."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def encode_document(an_id: str, text: Any, metadata: Any) -> DocumentVersion:
    """Encode a user's document, or raise if it cannot be stored. Tuples and arrays become lists."""
    try:
        an_id.encode()
    except UnicodeEncodeError:
        raise InputError(f"The id {an_id!r:.80} is not valid Unicode, so SQLite cannot store it.") from None
    if not isinstance(text, str):
        raise InputError(f"The text of {an_id!r} must be a string, not {text!r:.80}.")
    if not isinstance(metadata, Mapping):
        raise InputError(f"The metadata of {an_id!r} must be a dict, not {metadata!r:.80}.")

    date_paths: list[list[str | int]] = []
    plain_metadata = _as_plain_value(an_id, metadata, [], date_paths)
    fields = {"page_content": text, "metadata": plain_metadata}
    if date_paths:
        fields["dates"] = date_paths
    return DocumentVersion(an_id, json.dumps(fields, default=_as_json_value), plain_metadata)


def decode_document(document_json: str) -> tuple[str, dict[str, Any]]:
    """Return the text and the metadata in a document's JSON."""
    fields = json.loads(document_json)
    for *steps, last_step in fields.get("dates", ()):
        parent = fields["metadata"]
        for step in steps:
            parent = parent[step]
        date_type = dt.datetime if "T" in parent[last_step] else dt.date
        parent[last_step] = date_type.fromisoformat(parent[last_step])
    return fields["page_content"], fields["metadata"]


def _as_json_value(value: dt.date | np.floating[Any]) -> str | float:
    return value.isoformat() if isinstance(value, dt.date) else float(value)


def _as_plain_value(an_id: str, value: Any, path: list[str | int], date_paths: list[list[str | int]]) -> Any:
    """Convert the part of some metadata that lies at ``path``, and add its dates' paths to ``date_paths``."""
    if len(path) > MAX_DEPTH:
        raise InputError(f"The metadata of {an_id!r} has more than {MAX_DEPTH} levels of dicts and lists.")
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]

    if isinstance(
        value, str | int | float | np.floating
    ):  # A filter compares a float32 in its own precision.
        return value
    if not is_value(value):
        return None
    if isinstance(value, np.generic) and value.dtype.kind in "biu":
        return value.item()
    if isinstance(value, dt.date | np.datetime64):
        date_paths.append(path)
        _, microseconds = encode_datetime(".".join(map(str, path)), value)  # This refuses too fine a time.
        return value if isinstance(value, dt.date) else decode_datetimes(NAIVE, np.array([microseconds]))[0]
    if isinstance(value, list | tuple):
        return [_as_plain_value(an_id, item, [*path, place], date_paths) for place, item in enumerate(value)]
    if not isinstance(value, Mapping):
        raise InputError(
            f"The metadata of {an_id!r} has {value!r:.80}, which JSON cannot hold. Pass it as text."
        )

    entries = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise InputError(f"The metadata of {an_id!r} has the key {key!r:.80}. Keys must be strings.")
        entries[str.__str__(key)] = _as_plain_value(an_id, item, [*path, key], date_paths)
    return entries
