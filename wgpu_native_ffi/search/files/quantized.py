"""The arrays that only a quantized index's file has. docs/files.md has the format."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.progress import Progress, reported
from ...compute.engine import Vectors
from ...compute.metrics import Metric
from ...errors import InputError
from ..rabitq.codec import ROUNDS, Codec, Rotation, factors, rotated_dim
from ..rabitq.originals import Originals, SavedOriginals
from ..rabitq.table import QuantizedTable
from ..vectors import stored_blocks
from .container import Writer
from .contents import Saved

MAX_SCALE_EXPONENT = 160  # float32 has none beyond it.


def write_codec(writer: Writer, codec: Codec) -> dict[str, Any]:
    """Returns its part of the header."""
    writer.array("permutations", codec.rotation.permutations)
    writer.array("signs", codec.rotation.signs)
    writer.array("mean", codec.mean[None])
    return {"scale_exponent": codec.exponent}


def read_codec(saved: Saved, metric: Metric, bits: int, centroids: Vectors) -> Codec:
    reader, shape = saved.reader, (ROUNDS, rotated_dim(saved.dim))
    rotation = Rotation(reader.array("permutations", np.uint32, shape), reader.array("signs", np.int8, shape))
    if not rotation.is_valid():
        raise reader.damaged("its permutations and signs are no rotation")
    reader.require("mean", np.float32, (1, saved.dim))
    [[mean]] = saved.checked(
        "mean", np.float32, lambda block, first: stored_blocks(block, block.dtype, Metric.DOT)
    )
    exponent = saved.number("scale_exponent", -MAX_SCALE_EXPONENT, MAX_SCALE_EXPONENT)
    return Codec(metric, bits, centroids, rotation, exponent, mean)


def write_rows(writer: Writer, table: QuantizedTable, progress: Progress) -> None:
    """Progress follows the originals if there are any, as they are far larger than the codes."""
    store, count = table.quantized, table.ids.count
    codes = reported(table.present_blocks(store=store.codes), count, None if store.originals else progress)
    writer.blocks("codes", (count, store.codec.words), np.uint32, codes)
    if store.originals:
        writer.blocks(
            "vectors", (count, table.dim), table.dtype, reported(table.present_blocks(), count, progress)
        )


def read_rows(saved: Saved, table: QuantizedTable, progress: Progress) -> None:
    """Into a table that is empty, and that no one else uses yet."""
    store = table.quantized
    saved.reader.require("codes", np.uint32, (saved.count, store.codec.words))
    with closing(saved.checked("codes", np.uint32, _checked_codes)) as blocks:
        saved.fill_from(
            table, store.codes, reported(blocks, saved.count, None if store.originals else progress)
        )
    if store.originals:
        with closing(saved.checked("vectors", table.dtype, table.blocks)) as blocks:
            store.originals = _originals(saved, store.originals, reported(blocks, saved.count, progress))


def _checked_codes(rows: NDArray[np.uint32], first: int) -> Generator[NDArray[np.uint32], None, None]:
    if len(bad := np.flatnonzero(~np.isfinite(factors(rows)).all(axis=1))):
        raise InputError(f"codes: row {first + bad[0]} has a scale or bias that is not finite.")
    yield rows


def _originals(saved: Saved, empty: Originals, blocks: Iterator[NDArray[Any]]) -> Originals:
    if saved.is_mapped:
        originals = SavedOriginals(saved.reader.mapped("vectors", empty.dtype), range(saved.count), empty)
        for _ in blocks:  # They are read once all the same, to verify them.
            pass
        return originals
    copied, done = empty.grown(0, saved.count), 0
    for block in blocks:
        copied.write(done, [block])
        done += len(block)
    return copied
