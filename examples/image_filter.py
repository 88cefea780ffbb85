"""Edge detection with textures and a sampler: a Gaussian blur in two passes, and then the Sobel operator.

`edges` takes any RGBA image, such as ``np.asarray(PIL.Image.open(path).convert("RGBA"))``.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

import wgpu_native_ffi as wn

FILTERS = """
@group(0) @binding(0) var source: texture_2d<f32>;
@group(0) @binding(1) var clamped: sampler;
@group(1) @binding(0) var blurred: texture_storage_2d<rgba16float, write>;
@group(1) @binding(1) var<uniform> direction: vec2f;
@group(1) @binding(2) var<storage> weights: array<f32>;
@group(2) @binding(0) var gradient: texture_storage_2d<r32float, write>;

// Returns the texel that lies `offset` texels from `at`. The sampler repeats the border.
fn texel(at: vec2u, offset: vec2f) -> vec4f {
    let place = (vec2f(at) + 0.5 + offset) / vec2f(textureDimensions(source));
    return textureSampleLevel(source, clamped, place, 0.0);
}

@compute @workgroup_size(8, 8)
fn blur(@builtin(global_invocation_id) id: vec3u) {
    if any(id.xy >= textureDimensions(source)) { return; }
    let count = arrayLength(&weights);
    var sum = vec4f();
    for (var i = 0u; i < count; i++) {
        sum += weights[i] * texel(id.xy, (f32(i) - f32(count / 2u)) * direction);
    }
    textureStore(blurred, id.xy, sum);
}

@compute @workgroup_size(8, 8)
fn sobel(@builtin(global_invocation_id) id: vec3u) {
    if any(id.xy >= textureDimensions(source)) { return; }
    var sum = vec2f();
    for (var i = 0; i < 9; i++) {
        let offset = vec2f(vec2(i % 3, i / 3) - 1);
        let luma = dot(texel(id.xy, offset).rgb, vec3(0.299, 0.587, 0.114));
        sum += luma * offset * (2.0 - abs(offset.yx));
    }
    textureStore(gradient, id.xy, vec4(length(sum)));
}
"""


def edges(dev: wn.Device, image: NDArray[np.uint8], sigma: float = 1.0) -> NDArray[np.float32]:
    """Return the magnitude of the luma's gradient at each pixel of a (height, width, 4) image."""
    radius = int(3 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights /= weights.sum()
    module = dev.module(FILTERS)
    blur = module.kernel("blur")
    sobel = module.kernel("sobel")
    clamped = dev.sampler(filter="nearest", address="clamp-to-edge")
    sides = image.shape[:2]
    with (
        dev.texture(image, "rgba8unorm") as source,
        dev.texture(sides, "rgba16float") as across,
        dev.texture(sides, "rgba16float") as smooth,
        dev.texture(sides, "r32float") as gradient,
    ):
        blur(source, clamped, blurred=across, direction=(1, 0), weights=weights, threads=source.size)
        blur(across, clamped, blurred=smooth, direction=(0, 1), weights=weights, threads=source.size)
        sobel(smooth, clamped, gradient=gradient, threads=source.size)
        return gradient.read()


if __name__ == "__main__":
    y, x = np.ogrid[-20:21, -33:34]
    disc = np.where((np.hypot(x, y) < 16)[..., None], (255, 200, 0, 255), (0, 0, 80, 255)).astype(np.uint8)
    with wn.Device() as device:
        strength = edges(device, disc)
    for row in (4 * strength[::2] / strength.max()).round().astype(int):
        print("".join(" .:*#"[level] for level in row).rstrip())
