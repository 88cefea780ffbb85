"""Hold images and volumes on the GPU, and make the samplers that read them.

A texture's *size* has the width first, as a shader counts. Its *shape* is that of its NumPy array, which has
the width last and then any channels. The Texture that was created with the native texture owns it. A view of
one mip level shares it, and keeps its owner alive.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import as_array
from .._util.checks import checked_int, checked_option
from .._util.closing import Closing, Uncopyable, close_on_failure
from ..errors import DimensionMismatchError, InputError, ValidationError
from .dtypes import as_shape, check_cast, prepare_out
from .pending import PendingRead
from .runtime import textures
from .runtime.queue import Queue
from .runtime.resources import Block
from .runtime.texels import FORMATS, Format, Region
from .runtime.transfers import Piece, collect_in_turn

# For each dimension, the name of the device's limit on each axis, in NumPy's order.
_AXIS_LIMITS = {
    "1d": ["max_texture_dimension_1d"],
    "2d": ["max_texture_dimension_2d"] * 2,
    "3d": ["max_texture_dimension_3d"] * 3,
    "2d-array": ["max_texture_array_layers", "max_texture_dimension_2d", "max_texture_dimension_2d"],
}


class Texture(Closing):
    """An image or volume on the GPU: one ``WGPUTexture``, or a view of one of its mip levels.

    Make one with `Device.texture`. Its memory is freed when it is closed, or when it and all its views have
    been dropped.
    """

    def __init__(
        self,
        queue: Queue,
        block: Block,
        format: Format,
        dimension: str,
        levels: list[Region],
        allows_storage: bool,
        base: Texture | None = None,
    ) -> None:
        self._queue = queue
        self._block = block
        self._format = format
        self._dimension = dimension
        self._levels = levels  # The texels of each mip level, from the largest.
        self._allows_storage = allows_storage  # True if it can be bound as a storage texture.
        self._base = base  # For a view, this is the Texture that owns the block.

    @property
    def format(self) -> str:
        """WebGPU's name for the texel format, such as ``"rgba8unorm"``."""
        return self._format.name

    @property
    def label(self) -> str | None:
        """The texture's name in error messages."""
        return self._block.label

    @property
    def dimension(self) -> str:
        """The texture's dimension: ``"1d"``, ``"2d"``, ``"2d-array"`` or ``"3d"``."""
        return self._dimension

    @property
    def size(self) -> tuple[int, ...]:
        """The number of texels along each axis, width first as in a shader. This suits ``threads=``."""
        axis_count = len(_AXIS_LIMITS[self._dimension])
        return self._levels[0].extent[:axis_count]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that `read` returns: `size` reversed, and then the channels unless there is only one."""
        sides = self.size[::-1]
        channels = self._format.channels
        return (*sides, channels) if channels > 1 else sides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the array that `read` returns."""
        return self._format.dtype

    @property
    def mip_levels(self) -> int:
        """The number of mip levels."""
        return len(self._levels)

    @property
    def handle(self) -> Any:
        """The ``WGPUTexture``, which is borrowed: do not release it."""
        self._require_open()
        return self._block.handle

    def level(self, number: int) -> Texture:
        """Return a view of one mip level, to write, read or bind.

        The texture's own `write` and `read` use level 0.

        :param number: the mip level. Level 0 is the largest.
        :returns: a texture that shares this one's memory.
        """
        level = self._levels[checked_int("The mip level", number, 0, self.mip_levels - 1)]
        owner = self if self._base is None else self._base
        return Texture(
            self._queue, self._block, self._format, self._dimension, [level], self._allows_storage, owner
        )

    def write(self, array: ArrayLike) -> None:
        """Replace the texels with data from the host.

        :param array: an array of this texture's `shape`. Values are cast within their kind, and are never
            rescaled.
        :raises DimensionMismatchError: if the array has another shape.
        """
        self._require_open()
        array = as_array("The array", array)
        # With one channel, `shape` has no axis for the channels, but the array may have one.
        has_optional_axis = self._format.channels == 1 and array.shape == (*self.shape, 1)
        if array.shape != self.shape and not has_optional_axis:
            raise DimensionMismatchError(f"An array of shape {array.shape} cannot fill {self!r}.")
        check_cast(array, self.dtype, f"{self.format} texels")
        textures.write_texels(self._queue, self._block, self._levels[0], self._as_texels(array), self.dtype)

    def read(self, *, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Like `Buffer.read`, this waits for the work submitted so far, and copies the texels to the host."""
        out = self._prepare_read(out)
        self._queue.pool.run_job(collect_in_turn, self._submit_pieces, out)
        return out

    def read_async(self, *, out: NDArray[Any] | None = None) -> PendingRead:
        """Like `Buffer.read_async`, this submits a read of the texels, and returns without waiting."""
        result = self._prepare_read(out)
        return PendingRead(self._queue, result, lambda: self._submit_pieces(result))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError("A texture cannot become an array without a copy.")
        return np.asarray(self.read(), dtype)

    def _prepare_read(self, out: NDArray[Any] | None) -> NDArray[Any]:
        """Check that the texture is open, and return the array to fill."""
        self._require_open()
        return prepare_out(out, self.shape, self.dtype)

    def _submit_pieces(self, out: NDArray[Any]) -> Iterator[Piece]:
        """Return an iterator that submits a read into ``out``, one piece at a time."""
        return textures.submit_texture_pieces(self._queue, self._block, self._levels[0], self._as_texels(out))

    def _as_texels(self, array: NDArray[Any]) -> NDArray[Any]:
        """Reshape an array of this texture's shape to four axes: depth, height, width and channels."""
        width, height, depth = self._levels[0].extent
        return np.asarray(array).reshape(depth, height, width, self._format.channels)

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


class Sampler(Uncopyable):
    """Says how a shader interpolates and wraps a texture. Get one from `Device.sampler`.

    A sampler holds no memory, so it need not be closed.
    """

    def __init__(self, queue: Queue, filter: str, address: str | Iterable[str]) -> None:
        modes = list(address) if isinstance(address, tuple | list) else [address]
        if not 1 <= len(modes) <= 3:
            raise InputError(f"address is one mode, or one for each axis, not {address!r}.")
        while len(modes) < 3:  # The last mode also serves the remaining axes.
            modes.append(modes[-1])

        self._address_modes = tuple(checked_option("address", mode, textures.ADDRESS_MODES) for mode in modes)
        self._queue = queue
        self._filter = checked_option("filter", filter, textures.FILTERS)
        self._native = textures.get_sampler(queue, self._filter, self._address_modes)

    @property
    def handle(self) -> Any:
        """The ``WGPUSampler``, which is borrowed: do not release it."""
        self._queue.context.require_usable()
        return self._native.handle

    def __repr__(self) -> str:
        return f"<Sampler {self._filter} {', '.join(self._address_modes)}>"


def new_texture(
    queue: Queue,
    array_or_shape: ArrayLike,
    format_name: str,
    dimension: str | None,
    mip_levels: int,
    usage: int,
    label: str | None,
) -> Texture:
    """Make a texture. `Device.texture` describes the parameters, except that ``usage`` has native flags."""
    format = FORMATS[checked_option("format", format_name, FORMATS)]
    if isinstance(array_or_shape, tuple | int | np.integer):
        array = None
        shape = as_shape(array_or_shape)  # type: ignore[arg-type]
    else:
        array = as_array("The array", array_or_shape)
        shape = array.shape

    is_array = array is not None
    if dimension is None:
        dimension = _infer_dimension(shape, format, is_array)
    sides = _strip_channels(shape, format, dimension, is_array)
    limits = queue.context.limits
    for side, limit in zip(sides, _AXIS_LIMITS[dimension], strict=True):
        if not 1 <= side <= limits[limit]:
            raise ValidationError(
                f"A texture's side has 1 to {limits[limit]:,} texels ({limit}), not {side:,}."
            )
    levels = _mip_regions(format, dimension, sides, mip_levels)

    block, allows_storage = textures.create_texture(queue, format, dimension, levels, usage, label)
    texture = Texture(queue, block, format, dimension, levels, allows_storage)
    # A cached bind group may keep the block alive, so the memory is freed when the Texture is dropped.
    queue.context.watch(texture, queue.pool.free, block)
    if array is not None:
        with close_on_failure(texture):
            texture.write(array)
    return texture


def _infer_dimension(shape: tuple[int, ...], format: Format, is_array: bool) -> str:
    """Return "1d", "2d" or "3d", by the number of axes that are not channels.

    ``is_array`` is True for the shape of an array of texels. Where the format has several channels, such an
    array must have an axis for them, whereas a shape that is given alone may leave it out.
    """
    has_several_channels = format.channels > 1
    if not is_array and has_several_channels and shape[1:] == (format.channels,):
        raise InputError(
            f"The shape {shape} may be a row of texels with their channels, or a height and a width. "
            'Pass dimension="1d" or dimension="2d".'
        )
    needs_channel_axis = is_array and has_several_channels
    has_channel_axis = needs_channel_axis or (len(shape) > 2 and shape[-1] == format.channels)
    axis_count = len(shape) - 1 if has_channel_axis else len(shape)
    return {1: "1d", 2: "2d"}.get(axis_count, "3d")


def _strip_channels(
    shape: tuple[int, ...], format: Format, dimension: str, is_array: bool
) -> tuple[int, ...]:
    """Check that a shape suits the dimension and the format, and return it without any axis of channels."""
    axis_count = len(_AXIS_LIMITS[checked_option("dimension", dimension, _AXIS_LIMITS)])
    if shape[axis_count:] == (format.channels,):
        return shape[:axis_count]
    needs_channel_axis = is_array and format.channels > 1
    if len(shape) == axis_count and not needs_channel_axis:
        return shape

    noun = "channels" if format.channels > 1 else "channel"
    message = (
        f"The shape {shape} does not suit a {dimension} texture of {format.name}, whose texels have "
        f"{format.channels} {noun}. Pass another format= or dimension=."
    )
    if shape[-1:] == (3,):
        message += " WebGPU has no format of three channels: add a fourth."
    raise DimensionMismatchError(message)


def _mip_regions(format: Format, dimension: str, sides: tuple[int, ...], mip_levels: int) -> list[Region]:
    """Validate the number of mip levels, and return the texels of each. ``sides`` is in NumPy's order.

    Each level halves the sides of the level before it, down to 1. An array's layers are not halved.
    """
    depth, height, width = (1, 1, *sides)[-3:]
    if dimension == "1d":
        max_levels = 1  # WebGPU gives a 1d texture no further levels.
    elif dimension == "3d":
        max_levels = max(depth, height, width).bit_length()
    else:
        max_levels = max(height, width).bit_length()

    regions = []
    for level in range(checked_int("mip_levels", mip_levels, 1, max_levels)):
        z = range(max(depth >> level, 1) if dimension == "3d" else depth)
        y = range(max(height >> level, 1))
        x = range(max(width >> level, 1))
        regions.append(Region(level, z, y, x, format.texel_bytes))
    return regions
