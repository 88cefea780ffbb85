"""Writing and reading the arrays that only a quantized index's file has. docs/files.md has the format.

Those are the codec's rotation and mean, and each row's codes. The *originals*, which are the full-precision
rows, are in the array "vectors" if the index keeps them.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.progress import Progress, iterate_with_progress
from ...compute.engine import Vectors
from ...compute.metrics import Metric
from ...errors import InputError
from ..rabitq.codec import ROUNDS, Codec, Rotation, rotated_dim, scales_and_biases
from ..rabitq.originals import Originals, SavedOriginals
from ..rabitq.table import QuantizedTable
from ..vectors import validate_in_blocks
from .container import Writer
from .contents import SavedIndex, write_vectors

# The bound on the header's "scale_exponent", as no float32 has an exponent beyond it. The codes stand for
# the rows divided by 2^scale_exponent.
MAX_SCALE_EXPONENT = 160


def write_codec(writer: Writer, codec: Codec) -> dict[str, Any]:
    """Write the codec's arrays, and return its entries for the header."""
    writer.write_array("permutations", codec.rotation.permutations)
    writer.write_array("signs", codec.rotation.signs)
    writer.write_array("mean", codec.mean[None])
    return {"scale_exponent": codec.exponent}


def read_codec(saved: SavedIndex, metric: Metric, bits: int, centroids: Vectors) -> Codec:
    """Read and check what `write_codec` has written, and make a codec with it."""
    reader = saved.reader
    rotation_shape = (ROUNDS, rotated_dim(saved.dim))
    permutations = reader.read_array("permutations", np.uint32, rotation_shape)
    signs = reader.read_array("signs", np.int8, rotation_shape)
    rotation = Rotation(permutations, signs)
    if not rotation.is_valid():
        raise reader.make_damage_error("its permutations and signs do not form a rotation")

    reader.require_array("mean", np.float32, (1, saved.dim))
    [only_block] = saved.read_checked_blocks("mean", np.float32, _check_mean)
    [mean] = only_block

    exponent = saved.header_integer("scale_exponent", -MAX_SCALE_EXPONENT, MAX_SCALE_EXPONENT)
    return Codec(metric, bits, centroids, rotation, exponent, mean)


def _check_mean(block: NDArray[Any], first: int) -> Iterable[NDArray[Any]]:
    """Yield the mean, or raise if it is not finite or is too large. It is one row, so ``first`` is unused."""
    # Whatever the index's metric, this uses the dot product's check. The cosine's would refuse a tiny norm.
    return validate_in_blocks(block, block.dtype, Metric.DOT)


def write_rows(writer: Writer, table: QuantizedTable, progress: Progress) -> None:
    """Write the rows' codes, and then their originals if the index keeps those.

    Progress follows the originals if there are any, as they are far larger than the codes.
    """
    store = table.quantized_store
    count = table.ids.count
    code_progress = None if store.originals else progress
    with closing(table.present_blocks(store=store.codes)) as blocks:
        code_blocks = iterate_with_progress(blocks, count, code_progress)
        writer.write_blocks("codes", (count, store.codec.words_per_row), np.uint32, code_blocks)
    if store.originals:
        write_vectors(writer, table, progress)


def read_rows(saved: SavedIndex, table: QuantizedTable, progress: Progress) -> None:
    """Read the ids, attributes, codes and any originals into an empty table that no other thread uses yet."""
    store = table.quantized_store
    code_progress = None if store.originals else progress
    saved.reader.require_array("codes", np.uint32, (saved.count, store.codec.words_per_row))
    with closing(saved.read_checked_blocks("codes", np.uint32, _check_codes)) as blocks:
        saved.fill_from(table, store.codes, iterate_with_progress(blocks, saved.count, code_progress))

    if store.originals:
        with closing(saved.read_checked_blocks("vectors", table.dtype, table.checked_blocks)) as blocks:
            store.originals = _load_originals(
                saved, store.originals, iterate_with_progress(blocks, saved.count, progress)
            )


def _check_codes(block: NDArray[np.uint32], first: int) -> Generator[NDArray[np.uint32], None, None]:
    """Yield a block of codes, or raise if a scale or bias is not finite. Rows count from ``first``."""
    is_finite_row = np.isfinite(scales_and_biases(block)).all(axis=1)
    bad_rows = np.flatnonzero(~is_finite_row)
    if len(bad_rows):
        raise InputError(f"codes: row {first + bad_rows[0]} has a scale or bias that is not finite.")
    yield block


def _load_originals(saved: SavedIndex, empty: Originals, blocks: Iterator[NDArray[Any]]) -> Originals:
    """Return the file's originals, either mapped in place or copied from ``blocks``.

    ``empty`` is the new index's own storage. It receives the copy or, beside a map, the rows added later.
    """
    if saved.is_mapped:
        saved_file = saved.reader.map_rows("vectors", empty.dtype)
        mapped = SavedOriginals(saved_file, range(saved.count), empty)
        for _ in blocks:  # The rows are still read once, to verify their values and their checksum.
            pass
        return mapped

    copied = empty.make_room(count=0, more=saved.count)
    first_row = 0
    for block in blocks:
        copied.write(first_row, [block])
        first_row += len(block)
    return copied
