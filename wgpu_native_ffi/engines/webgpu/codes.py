"""A second copy of the rows, as int8, for screens that are faster than float32 allows."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...blocks import pieces
from ...errors import OutOfMemoryError
from ...gpu.binding import Argument
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ...sizes import ceil_div
from ..centre import MOST_SCREENED_DIM
from ..protocol import Vectors
from . import shaders
from .chunk import Chunk
from .steps import Steps, words
from .store import Store
from .tuning import SCAN_GROUPS, THREADS, Hardware

# Shorter rows are mostly overhead, and for longer ones the bound lets too many through.
DIMS = range(32, 4097)
LEAST_VALUES = 2**24  # A smaller index is searched too quickly to gain.
CODED_BYTES = 8  # Coded in shaders/parts/coded.wgsl
# Without an instruction for it, a dot product of four codes takes as long as eight multiply-adds or more.
SLOWEST_DOT = 3.0
PACE_CHAINS = 16  # CHAINS in shaders/pace.wgsl

_is_fast: WeakKeyDictionary[Device, bool] = WeakKeyDictionary()


class Copy(NamedTuple):
    """The first ``done`` rows of a chunk's ``vectors``, measured from ``centre``."""

    codes: Buffer
    coded: Buffer
    done: int
    centre: Vectors | None


class Codes:
    """``choice`` is True or False to force them on or off, and None to have them where they help."""

    def __init__(self, store: Store) -> None:
        self._store, self.width = store, code_width(store)
        self.choice: bool | None = None
        self.is_current = False
        self.is_whole = False  # Every row has its codes.
        self._copies: dict[Buffer, Copy] = {}

    def __getitem__(self, chunk: Chunk) -> Copy:
        return self._copies[chunk.vectors]

    @property
    def nbytes(self) -> int:
        return sum(copy.codes.nbytes + copy.coded.nbytes for copy in self._copies.values())

    def needed(self) -> int:
        rows = sum(len(chunk.vectors) for chunk in self._store.chunks if chunk.vectors not in self._copies)
        return rows * (16 * self.width + CODED_BYTES)

    def is_possible(self) -> bool:
        return self._store.dim <= MOST_SCREENED_DIM

    def _is_wanted(self) -> bool:
        store = self._store
        if self.choice is not None:
            return self.choice and self.is_possible()
        is_large = store.dim in DIMS and store.count * store.dim >= LEAST_VALUES
        # They leave at least as much as they take, for searches and for other users of the device.
        has_room = 2 * self.needed() <= store.device.queue.pool.available - store.headroom
        return is_large and has_room and is_fast(store.device, store.hardware)

    def update(self) -> None:
        """Call it in a job of the pool, once the store is ready."""
        store, self.is_whole = self._store, False
        self.drop(keeping={chunk.vectors for chunk in store.chunks})
        try:
            if self._is_wanted():
                self._encode()
                self.is_whole = True
        except OutOfMemoryError:
            pass
        if not self.is_whole:
            self.drop()
        self.is_current = True

    def _encode(self) -> None:
        store = self._store
        steps, copies = Steps(store.device, store.hardware), {}
        for chunk in store.chunks:
            if chunk.vectors not in self._copies:
                with ExitStack() as undo:
                    shapes = ((len(chunk.vectors), columns) for columns in (4 * self.width, 2))
                    codes, coded = (
                        undo.enter_context(store.device.zeros(each, np.uint32)) for each in shapes
                    )
                    self._copies[chunk.vectors] = Copy(codes, coded, 0, None)
                    undo.pop_all()
            copy = self[chunk]
            rows = range(copy.done if copy.centre is store.measured_from else 0, chunk.used)
            self._copies[chunk.vectors] = copy._replace(done=rows.start)
            add_encoding(steps, store, rows, store.half, chunk.vectors, copy.codes, copy.coded)
            copies[chunk.vectors] = copy._replace(done=chunk.used, centre=store.measured_from)
        steps.run()
        self._copies = copies

    def forget(self) -> None:
        """The buffers stay, for other rows."""
        self.is_current = False
        self._copies = {vectors: copy._replace(done=0) for vectors, copy in self._copies.items()}

    def drop(self, keeping: set[Buffer] | None = None) -> None:
        self.is_current = self.is_whole = False
        for vectors in self._copies.keys() - (keeping or set()):
            copy = self._copies.pop(vectors)
            copy.codes.close()
            copy.coded.close()


def code_width(store: Store) -> int:
    return ceil_div(store.width, 4)


def add_encoding(
    steps: Steps,
    store: Store,
    rows: range,
    half: bool,
    vectors: Argument,
    codes: Argument,
    coded: Argument,
    place: tuple[int, int] = (0, 1),
) -> None:
    """For vectors like the store's. ``place`` says where the first Coded goes, and how far apart they lie."""
    teams, centred = store.teams, store.measured_from is not None
    kernel = shaders.kernel(store.device, "encode", LANES=teams.lanes, CENTRED=centred, HALF=half)
    teams = teams._replace(most_steps=teams.most_steps // 2 or 1)  # It reads each vector twice.
    for first, count in pieces(len(rows), teams.most_vectors(store.hardware)):
        steps.add(
            kernel,
            *(words(rows.start + first, count, store.width, *place), vectors, store.origin, codes, coded),
            groups=(teams.groups(count, min(SCAN_GROUPS, store.hardware.groups)),),
            work=count * teams.work,
        )


def is_fast(device: Device, hardware: Hardware) -> bool:
    """No feature says whether a GPU has the instruction or the library imitates it, so it is timed, once."""
    if device not in _is_fast:
        _is_fast[device] = device.info.is_hardware and dot_cost(device, hardware) < SLOWEST_DOT
    return _is_fast[device]


def dot_cost(device: Device, hardware: Hardware) -> float:
    """The time of a dot product of four codes, in float32 multiply-adds."""
    turns = 256
    groups = min(hardware.submission_work // (16 * turns * PACE_CHAINS * 4 * THREADS) or 1, hardware.groups)
    times: dict[bool, list[float]] = {False: [], True: []}
    with device.zeros(THREADS) as out:
        for int8 in [*times] * 4:
            kernel = shaders.kernel(device, "pace", INT8=int8, HALF=False)
            device.wait()
            start = time.perf_counter()
            kernel(np.uint32(turns), out, groups=groups)
            device.wait()
            times[int8].append(time.perf_counter() - start)
    return min(times[True]) / min(times[False])
