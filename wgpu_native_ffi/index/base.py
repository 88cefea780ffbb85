"""What every index offers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import on_off_or_none, whole_number
from .._util.closing import Closing
from .._util.files import Path, replace_file
from .._util.progress import Progress, reported
from ..engines.choice import DeviceChoice, engine_for, portable_choice
from ..engines.metrics import Metric
from ..engines.protocol import MAX_DIM
from ..errors import InputError
from ..vectors import stored_dtype
from . import loading
from .batching import Batcher
from .id_input import Ids, new_ids
from .ids import IdTable
from .io import contents
from .io.container import Writer
from .lookup import MISSING
from .table import EVERY_ROW, Effort, Table

if TYPE_CHECKING:
    from ..gpu.device import Device


def float_table(
    dim: int, metric: str, dtype: DTypeLike, device: DeviceChoice, int8_screen: bool | None
) -> Table:
    """From a user's options."""
    chosen, int8 = Metric.named(metric), on_off_or_none("int8_screen", int8_screen)
    table = Table(engine_for(device), whole_number("dim", dim, 1, MAX_DIM), chosen, stored_dtype(dtype))
    table.set_int8(int8)
    return table


class Index(Closing):
    """Vectors under ids, which are all integers or all strings. Threads may share it.

    ``allow`` is a collection of ids, or a boolean mask aligned with `ids`. An id that is not there is a
    `KeyError`. ``progress`` is called with how much is done and the total. A failed call changes nothing.
    """

    KIND: ClassVar[str]  # In files
    VERSION: ClassVar[int] = (
        1  # Of the format: the first that has this kind, so that older releases open what they can
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "KIND"):
            loading.KINDS.setdefault(cls.KIND, cls._load)

    def __init__(self, table: Table) -> None:
        self._table, self._batcher = table, Batcher()

    @property
    def dim(self) -> int:
        return self._table.dim

    @property
    def metric(self) -> str:
        return self._table.metric.name.lower()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._table.dtype

    @property
    def device(self) -> Device | str:
        """The `Device` that holds the rows, or ``"cpu"``."""
        return self._table.engine.device

    @property
    def int8_screen(self) -> bool | None:
        """True or False forces it on or off. It never changes a result, and is not saved."""
        return self._table.int8

    @int8_screen.setter
    def int8_screen(self, choice: bool | None) -> None:
        self._table.change(self._table.set_int8, on_off_or_none("int8_screen", choice))

    @property
    def ids(self) -> Ids:
        """In the order of adding, as a read-only array of int64 or of ``str`` objects."""
        return self._table.read_ids(IdTable.listed)

    def __len__(self) -> int:
        return self._table.ids.count

    def __iter__(self) -> Iterator[int | str]:
        yield from self.ids.tolist()

    def __contains__(self, an_id: object) -> bool:
        try:
            ids, single = new_ids(an_id, 1)
        except InputError:
            return False
        return single and self._table.read_ids(lambda table: bool(table.find(ids)[0] != MISSING))

    def add(self, vectors: ArrayLike, ids: Any = None, *, progress: Progress = None) -> Ids:
        """Copy one vector or a 2-D array of them into the index, and return their ids.

        Without ``ids`` they are numbered from 0, or from above the largest id that the index has ever had.
        """
        return self._table.add(vectors, ids, False, progress)

    def upsert(self, vectors: ArrayLike, ids: Any, *, progress: Progress = None) -> Ids:
        """Like `add`, but a vector replaces the one that has its id, and counts as added last."""
        if ids is None:
            raise InputError("upsert needs ids. To have the rows numbered, use add.")
        return self._table.add(vectors, ids, True, progress)

    def remove(self, ids: Any) -> None:
        """Remove one id or a collection of them."""
        self._table.remove(ids)

    def get(self, ids: Any) -> NDArray[Any]:
        """The vectors as they are stored, with float16 widened. A single id gives a single vector."""
        table, (wanted, single) = self._table, self._table.existing_ids(ids)
        vectors = table.read(lambda: table.store.gather(table.ids.rows_of(wanted)))
        return np.asarray(
            vectors[0] if single else vectors, np.float32 if table.dtype == np.float16 else None
        )

    def warm_up(self) -> None:
        """Do now what would otherwise delay the first searches, by up to seconds each.

        It compiles the kernels for any batch size, k, filter and count of rows, and for additions and
        removals. It also brings norms and codes up to date, and plans searches of up to 64 queries with k
        up to 32.
        """
        self._table.warm_up(self._effort())

    def _effort(self) -> Effort:
        return EVERY_ROW

    def save(self, path: Path, *, progress: Progress = None) -> None:
        """Write one file for `load_index`. Until it is whole, any old file at ``path`` stays as it was."""
        replace_file(path, lambda file: self._write(file, progress))

    def _write(self, file: BinaryIO, progress: Progress) -> None:
        def write() -> None:
            with Writer(file) as writer:
                contents.write(writer, self._table, self.VERSION, self.KIND, self._write_own(writer))
                self._write_rows(writer, progress)

        self._table.read(write)

    def _write_own(self, writer: Writer) -> dict[str, Any]:
        """Write the arrays that only this kind of index has, and return its options."""
        return {}

    def _write_rows(self, writer: Writer, progress: Progress) -> None:
        table, count = self._table, len(self)
        writer.blocks(
            "vectors", (count, table.dim), table.dtype, reported(table.present_blocks(), count, progress)
        )

    @classmethod
    @abstractmethod
    def _load(cls, saved: contents.Saved, device: DeviceChoice, progress: Progress) -> Self: ...

    def __reduce__(self) -> Any:
        return loading.from_bytes, (loading.to_bytes(self), portable_choice(self._table.engine))

    def __deepcopy__(self, memo: object = None) -> Any:
        return loading.from_bytes(loading.to_bytes(self), self._table.engine)

    __copy__ = __deepcopy__

    def close(self) -> None:
        """Free the rows."""
        self._table.close()

    def _details(self) -> str:
        return ""

    def __repr__(self) -> str:
        state = "closed" if self._table.closed else f"{len(self):,} rows"
        half = "dtype='float16', " if self.dtype == np.float16 else ""
        return (
            f"<{type(self).__name__} {state}, dim={self.dim}, metric={self.metric!r}, "
            f"{self._details()}{half}device={self.device!r}>"
        )
