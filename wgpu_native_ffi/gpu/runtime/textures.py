"""Making textures and samplers, and moving texels to and from the host."""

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
from .transfers import Piece, Readback, slice_bytes, start_readback

_USAGE = lib.WGPUTextureUsage_TextureBinding | lib.WGPUTextureUsage_CopySrc | lib.WGPUTextureUsage_CopyDst
_DIMENSIONS = {"1d": lib.WGPUTextureDimension_1D, "3d": lib.WGPUTextureDimension_3D}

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
    """A texture of zeros, and whether it can be a storage texture. Only trying tells that of a format."""
    descriptor = ffi.new("WGPUTextureDescriptor *", {"size": levels[0].extent, "format": format.code})
    descriptor.dimension = _DIMENSIONS.get(dimension, lib.WGPUTextureDimension_2D)
    descriptor.mipLevelCount, descriptor.sampleCount = len(levels), 1
    nbytes = sum(level.row_bytes * level.rows * len(level.z) for level in levels)
    try:
        descriptor.usage = _USAGE | usage | lib.WGPUTextureUsage_StorageBinding
        return queue.pool.allocate(nbytes, 0, descriptor, label), True
    except ValidationError:
        descriptor.usage = _USAGE | usage
    return queue.pool.allocate(nbytes, 0, descriptor, label), False


def write_texels(
    queue: Queue, block: Block, level: Region, texels: NDArray[Any], dtype: np.dtype[Any]
) -> None:
    """``texels`` has the axes z, y, x and channel."""
    if level.padded_bytes > MAX_UNSENT_BYTES:
        queue.wait()  # If earlier work is to time out, then before anything is written.
    for region in level.split(MAX_UNSENT_BYTES):
        queue.send_writes()
        queue.write_texture(block, region, np.ascontiguousarray(texels[region.slices], dtype))


def texture_pieces(queue: Queue, block: Block, level: Region, out: NDArray[Any]) -> Iterator[Piece]:
    """Like `readback.buffer_pieces`. ``out`` has the axes z, y, x and channel.

    The rows go by way of another buffer, as some back ends need them at an offset that leaves no receipt.
    """
    for region in level.split(slice_bytes(queue, queue.pool.available // 2)):
        rows = Span(queue.pool.acquire(region.padded_bytes), 0, region.padded_bytes)
        try:
            readback = start_readback(queue, rows, partial(_record_rows, queue, block, region, rows))
        finally:
            queue.pool.release(rows.block)
        yield Piece(readback, partial(_collect_rows, readback, region, out))


def _record_rows(queue: Queue, block: Block, region: Region, rows: Span, encoder: Encoder) -> None:
    target = ffi.new("WGPUTexelCopyBufferInfo *", ((0, region.pitch, region.rows), queue.require(rows.block)))
    source = region.texture_info(queue.require(block))
    lib.wgpuCommandEncoderCopyTextureToBuffer(encoder.handle, source, target, [region.extent])


def _collect_rows(readback: Readback, region: Region, out: NDArray[Any]) -> None:
    padded = np.empty((len(region.z), region.rows, region.pitch), np.uint8)
    readback.copy_into(padded)
    place = out[region.slices]
    place[...] = padded[..., : region.row_bytes].view(out.dtype).reshape(place.shape)


def get_sampler(queue: Queue, filter: str, addresses: tuple[str, ...]) -> NativeSampler:
    """There are few kinds, so each is made once."""
    context, key = queue.context, ("sampler", filter, addresses)
    with context.lock:
        context.enter()
        if key not in context.cache:
            descriptor = ffi.new("WGPUSamplerDescriptor *", {"lodMaxClamp": 32, "maxAnisotropy": 1})
            u, v, w = (ADDRESS_MODES[each] for each in addresses)
            descriptor.addressModeU, descriptor.addressModeV, descriptor.addressModeW = u, v, w
            descriptor.magFilter = descriptor.minFilter = FILTERS[filter]
            descriptor.mipmapFilter = getattr(lib, f"WGPUMipmapFilterMode_{filter.title()}")
            handle = context.calls.wgpuDeviceCreateSampler(context.device, descriptor)
            context.cache[key] = context.create(handle, lib.wgpuSamplerRelease)
        return NativeSampler(context.cache[key], filter == "linear")
