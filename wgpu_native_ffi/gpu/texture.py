"""Images and volumes on the GPU, and the samplers that read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import as_array
from .._util.checks import one_of, whole_number
from .._util.closing import Closing, Unique, closed_on_failure
from ..errors import DimensionMismatchError, InputError, ValidationError
from .dtypes import check_cast, checked_out, checked_shape
from .pending import PendingRead
from .runtime import textures
from .runtime.queue import Queue
from .runtime.resources import Block
from .runtime.texels import FORMATS, Format, Region
from .runtime.transfers import Piece, collect_in_turn

# The limit of each axis, in NumPy's order
_AXES = {
    "1d": ["max_texture_dimension_1d"],
    "2d": ["max_texture_dimension_2d"] * 2,
    "3d": ["max_texture_dimension_3d"] * 3,
    "2d-array": ["max_texture_array_layers", *["max_texture_dimension_2d"] * 2],
}


class Texture(Closing):
    """One ``WGPUTexture``, or a view of one of its mip levels. Make one with `Device.texture`.

    It is freed when it is closed, or dropped together with its views.
    """

    def __init__(
        self,
        queue: Queue,
        block: Block,
        format: Format,
        dimension: str,
        levels: list[Region],
        is_storage: bool,
        base: Texture | None = None,
    ) -> None:
        self._queue, self._block, self._format, self._dimension = queue, block, format, dimension
        self._levels, self._is_storage, self._base = levels, is_storage, base

    @property
    def format(self) -> str:
        """WebGPU's name for it."""
        return self._format.name

    @property
    def label(self) -> str | None:
        """What errors call it."""
        return self._block.label

    @property
    def dimension(self) -> str:
        """``"1d"``, ``"2d"``, ``"2d-array"`` or ``"3d"``."""
        return self._dimension

    @property
    def size(self) -> tuple[int, ...]:
        """Width first, as a shader counts: a value for ``threads=``."""
        return self._levels[0].extent[: len(_AXES[self._dimension])]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array that `read` returns: width last, and then the channels unless there is only one."""
        return (*self.size[::-1], *[self._format.channels] * (self._format.channels > 1))

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the array that `read` returns."""
        return self._format.dtype

    @property
    def mip_levels(self) -> int:
        """How many it has."""
        return len(self._levels)

    @property
    def handle(self) -> Any:
        """The ``WGPUTexture``, borrowed: do not release it."""
        self._require_open()
        return self._block.handle

    def level(self, number: int) -> Texture:
        """A view of one mip level, to write, read or bind. The texture itself writes and reads its first.

        :param number: from 0, the largest.
        :returns: a view.
        """
        level = self._levels[whole_number("The mip level", number, 0, self.mip_levels - 1)]
        base = self._base or self
        return Texture(
            self._queue, self._block, self._format, self._dimension, [level], self._is_storage, base
        )

    def write(self, array: ArrayLike) -> None:
        """Replace the texels.

        :param array: of this `shape`. It is cast within its kind, and never rescaled.
        :raises DimensionMismatchError: for another shape.
        """
        self._require_open()
        array = as_array("The array", array)
        if array.shape != self.shape and (self._format.channels > 1 or array.shape != (*self.shape, 1)):
            raise DimensionMismatchError(f"An array of shape {array.shape} cannot fill {self!r}.")
        check_cast(array, self.dtype, f"{self.format} texels")
        textures.write_texels(self._queue, self._block, self._levels[0], self._as_texels(array), self.dtype)

    def read(self, *, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Like `Buffer.read`, for the texels."""
        out = self._out(out)
        self._queue.pool.run_job(collect_in_turn, self._pieces, out)
        return out

    def read_async(self, *, out: NDArray[Any] | None = None) -> PendingRead:
        """Like `Buffer.read_async`, for the texels."""
        filled = self._out(out)
        return PendingRead(self._queue, filled, lambda: self._pieces(filled))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError("A texture cannot become an array without a copy.")
        return np.asarray(self.read(), dtype)

    def _out(self, out: NDArray[Any] | None) -> NDArray[Any]:
        self._require_open()
        return checked_out(out, self.shape, self.dtype)

    def _pieces(self, out: NDArray[Any]) -> Iterator[Piece]:
        return textures.texture_pieces(self._queue, self._block, self._levels[0], self._as_texels(out))

    def _as_texels(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(array).reshape(*self._levels[0].extent[::-1], self._format.channels)

    def _require_open(self) -> None:
        self._queue.context.require_usable()
        self._queue.require(self._block)

    def close(self) -> None:
        """Free the memory. Closing a view does nothing."""
        if self._base is None:
            self._queue.pool.free(self._block)

    def __repr__(self) -> str:
        label = f" {self.label!r}" if self.label else ""
        return f"<Texture{label} {self.dimension} {self.shape} {self.format}>"


class Sampler(Unique):
    """How a shader interpolates and wraps a texture. Get one from `Device.sampler`. It holds no memory."""

    def __init__(self, queue: Queue, filter: str, address: str | Iterable[str]) -> None:
        modes = [*address] if isinstance(address, tuple | list) else [address]
        if not 1 <= len(modes) <= 3:
            raise InputError(f"address is one mode, or one for each axis, not {address!r}.")
        self._addresses = tuple(
            one_of("address", mode, textures.ADDRESS_MODES) for mode in (modes + modes[-1:] * 2)[:3]
        )
        self._queue, self._filter = queue, one_of("filter", filter, textures.FILTERS)
        self._native = textures.get_sampler(queue, self._filter, self._addresses)

    @property
    def handle(self) -> Any:
        """The ``WGPUSampler``, borrowed: do not release it."""
        self._queue.context.require_usable()
        return self._native.handle

    def __repr__(self) -> str:
        return f"<Sampler {self._filter} {', '.join(self._addresses)}>"


def new_texture(
    queue: Queue,
    source: ArrayLike,
    format: str,
    dimension: str | None,
    mip_levels: int,
    usage: int,
    label: str | None,
) -> Texture:
    """See `Device.texture`."""
    kind = FORMATS[one_of("format", format, FORMATS)]
    array = None if isinstance(source, tuple | int | np.integer) else as_array("The array", source)
    shape = checked_shape(source) if array is None else array.shape  # type: ignore[arg-type]
    dimension, sizes = _sizes(shape, kind, dimension, is_array=array is not None)
    for size, limit in zip(sizes, _AXES[dimension], strict=True):
        if not 1 <= size <= queue.context.limits[limit]:
            raise ValidationError(
                f"A texture's side has 1 to {queue.context.limits[limit]:,} texels ({limit}), not {size:,}."
            )
    levels = _levels(kind, dimension, sizes, mip_levels)
    block, is_storage = textures.create_texture(queue, kind, dimension, levels, usage, label)
    texture = Texture(queue, block, kind, dimension, levels, is_storage)
    queue.context.watch(texture, queue.pool.free, block)  # A cached bind group may outlive the texture.
    if array is not None:
        with closed_on_failure(texture):
            texture.write(array)
    return texture


def _sizes(
    shape: tuple[int, ...], format: Format, dimension: str | None, is_array: bool
) -> tuple[str, tuple[int, ...]]:
    """The dimension, and the shape without its channels. An array of several channels has that axis."""
    needs_channels = is_array and format.channels > 1
    if dimension is None:
        if not is_array and format.channels > 1 and shape[1:] == (format.channels,):
            raise InputError(
                f"The shape {shape} may be a row of texels with their channels, or a height and a width. "
                'Pass dimension="1d" or dimension="2d".'
            )
        has_channels = needs_channels or (len(shape) > 2 and shape[-1] == format.channels)
        dimension = {1: "1d", 2: "2d"}.get(len(shape) - has_channels, "3d")
    count = len(_AXES[one_of("dimension", dimension, _AXES)])
    if len(shape) < count or shape[count:] not in [(format.channels,), *[()] * (not needs_channels)]:
        raise DimensionMismatchError(
            f"The shape {shape} does not suit a {dimension} texture of {format.name}, whose texels have "
            f"{format.channels} channel{'s' * (format.channels > 1)}. Pass another format= or dimension=."
            + " WebGPU has no format of three channels: add a fourth."
            * (shape[-1:] == (3,))
        )
    return dimension, shape[:count]


def _levels(format: Format, dimension: str, sizes: tuple[int, ...], count: int) -> list[Region]:
    z, y, x = (1, 1, *sizes)[-3:]
    longest = {"1d": 1, "3d": max(sizes)}.get(dimension, max(x, y))
    return [
        Region(
            level,
            range(max(z >> level, 1) if dimension == "3d" else z),
            range(max(y >> level, 1)),
            range(max(x >> level, 1)),
            format.texel_bytes,
        )
        for level in range(whole_number("mip_levels", count, 1, longest.bit_length()))
    ]
