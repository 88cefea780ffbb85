"""Creates textures and samplers, and moves texels to and from the host.

A texture is a block of the pool, so it counts in the budget. Samplers are cached, and last as long as the
device. The functions here take the device's lock where they need it. Arrays of texels have the axes z, y, x
and channel.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ValidationError
from ...native import ffi, lib
from .passes import Encoder
from .queue import MAX_UNSENT_BYTES, Queue
from .resources import Block, NativeSampler, Span
from .texels import Format, Region
from .transfers import Piece, Readback, choose_piece_bytes, start_readback

# The usage that every texture has.
_BASE_USAGE = (
    lib.WGPUTextureUsage_TextureBinding | lib.WGPUTextureUsage_CopySrc | lib.WGPUTextureUsage_CopyDst
)
_NO_BUFFER_USAGE = 0  # This `Block.usage` marks a block as a texture.
_MAX_LEVEL_OF_DETAIL = 32  # WebGPU's default for a sampler, which leaves every mip level within reach.

# A texture of any other dimension, such as "2d-array", is a native 2D texture.
_TEXTURE_DIMENSIONS = {"1d": lib.WGPUTextureDimension_1D, "3d": lib.WGPUTextureDimension_3D}

VIEW_DIMENSIONS = {
    "1d": lib.WGPUTextureViewDimension_1D,
    "2d": lib.WGPUTextureViewDimension_2D,
    "2d-array": lib.WGPUTextureViewDimension_2DArray,
    "3d": lib.WGPUTextureViewDimension_3D,
    "cube": lib.WGPUTextureViewDimension_Cube,
    "cube-array": lib.WGPUTextureViewDimension_CubeArray,
}
FILTERS = {"nearest": lib.WGPUFilterMode_Nearest, "linear": lib.WGPUFilterMode_Linear}
ADDRESS_MODES = {
    "clamp-to-edge": lib.WGPUAddressMode_ClampToEdge,
    "repeat": lib.WGPUAddressMode_Repeat,
    "mirror-repeat": lib.WGPUAddressMode_MirrorRepeat,
}


def create_texture(
    queue: Queue, format: Format, dimension: str, levels: list[Region], usage: int, label: str | None
) -> tuple[Block, bool]:
    """Create a texture of zeros, with one mip level for each region and with ``usage`` as extra usage.

    Return its block, and whether it can be bound as a storage texture.
    """
    descriptor = ffi.new("WGPUTextureDescriptor *", {"size": levels[0].extent, "format": format.code})
    descriptor.dimension = _TEXTURE_DIMENSIONS.get(dimension, lib.WGPUTextureDimension_2D)
    descriptor.mipLevelCount = len(levels)
    descriptor.sampleCount = 1
    nbytes = sum(level.row_bytes * level.rows * len(level.z) for level in levels)

    # The only way to learn whether the format allows storage is to try it.
    try:
        descriptor.usage = _BASE_USAGE | usage | lib.WGPUTextureUsage_StorageBinding
        return queue.pool.allocate(nbytes, _NO_BUFFER_USAGE, descriptor, label), True
    except ValidationError:
        descriptor.usage = _BASE_USAGE | usage
    return queue.pool.allocate(nbytes, _NO_BUFFER_USAGE, descriptor, label), False


def write_texels(
    queue: Queue, block: Block, level: Region, texels: NDArray[Any], dtype: np.dtype[Any]
) -> None:
    """Fill one mip level with ``texels``, converted to ``dtype``. A large level is written in parts."""
    if level.padded_bytes > MAX_UNSENT_BYTES:
        queue.wait()  # If earlier work times out, it does so here, and not with the level half written.
    for region in level.split(MAX_UNSENT_BYTES):
        queue.send_writes_if_large()
        queue.write_texture(block, region, np.ascontiguousarray(texels[region.slices], dtype))


def submit_texture_pieces(queue: Queue, block: Block, level: Region, out: NDArray[Any]) -> Iterator[Piece]:
    """Yield the pieces that read one mip level into ``out``. Each is submitted when it is asked for.

    The rows go to an ordinary buffer first, and from there to a staging buffer. Some back ends need them at
    an offset that would leave no room for the staging buffer's receipt.
    """
    piece_bytes = choose_piece_bytes(queue, queue.pool.available // 2)  # A piece needs both buffers.
    for region in level.split(piece_bytes):
        rows = Span(queue.pool.acquire(region.padded_bytes), 0, region.padded_bytes)
        try:
            readback = start_readback(queue, rows, partial(_record_row_copy, queue, block, region, rows))
        finally:
            queue.pool.release(rows.block)
        yield Piece(readback, partial(_collect_rows, readback, region, out))


def _record_row_copy(queue: Queue, block: Block, region: Region, rows: Span, encoder: Encoder) -> None:
    """Record a copy of a texture's region to the buffer ``rows``, where each row is padded."""
    target_layout = (0, region.pitch, region.rows)  # The offset, bytesPerRow and rowsPerImage.
    target = ffi.new("WGPUTexelCopyBufferInfo *", (target_layout, queue.require(rows.block)))
    source = region.new_copy_info(queue.require(block))
    lib.wgpuCommandEncoderCopyTextureToBuffer(encoder.handle, source, target, [region.extent])


def _collect_rows(readback: Readback, region: Region, out: NDArray[Any]) -> None:
    """Wait for a region's padded rows, and put their texels in the region's place in ``out``."""
    padded_rows = np.empty((len(region.z), region.rows, region.pitch), np.uint8)
    readback.copy_into(padded_rows)

    target = out[region.slices]
    row_values = padded_rows[..., : region.row_bytes].view(out.dtype)
    target[...] = row_values.reshape(target.shape)


def get_sampler(queue: Queue, filter: str, addresses: tuple[str, ...]) -> NativeSampler:
    """Return the sampler with this filter and these address modes for x, y and z.

    There are few combinations, so each is created once and kept.
    """
    context = queue.context
    key = ("sampler", filter, addresses)
    with context.lock:
        context.enter()
        if key not in context.cache:
            descriptor = _new_sampler_descriptor(filter, addresses)
            handle = context.calls.wgpuDeviceCreateSampler(context.device, descriptor)
            context.cache[key] = context.own_checked(handle, lib.wgpuSamplerRelease)
        return NativeSampler(context.cache[key], is_filtering=filter == "linear")


def _new_sampler_descriptor(filter: str, addresses: tuple[str, ...]) -> Any:
    x_address, y_address, z_address = addresses
    fields = {
        "addressModeU": ADDRESS_MODES[x_address],
        "addressModeV": ADDRESS_MODES[y_address],
        "addressModeW": ADDRESS_MODES[z_address],
        "magFilter": FILTERS[filter],
        "minFilter": FILTERS[filter],
        "mipmapFilter": getattr(lib, f"WGPUMipmapFilterMode_{filter.title()}"),
        "lodMaxClamp": _MAX_LEVEL_OF_DETAIL,
        "maxAnisotropy": 1,
    }
    return ffi.new("WGPUSamplerDescriptor *", fields)
