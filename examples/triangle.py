"""Draws a triangle off screen with the raw binding, and checks its pixels: python examples/triangle.py"""

from wgpu_native_ffi import ffi, lib, raw

SIZE = 64  # So that a row has 256 bytes, the multiple that a copy from a texture needs
FORMAT = lib.WGPUTextureFormat_RGBA8Unorm
WGSL = """
@vertex fn corner(@builtin(vertex_index) i: u32) -> @builtin(position) vec4f {
    return vec4f(array(vec2f(-1, -1), vec2f(1, -1), vec2f(0, 1))[i], 0, 1);
}
@fragment fn colour() -> @location(0) vec4f { return vec4f(1, 0, 0, 1); }
"""

with raw.releasing() as own:
    instance = own(raw.create_instance())
    device = own(raw.request_device(own(raw.request_adapter(instance))))

    source = raw.new("WGPUShaderModuleDescriptor", nextInChain=raw.new("WGPUShaderSourceWGSL", code=WGSL))
    module = own(lib.wgpuDeviceCreateShaderModule(device, source))
    stages = raw.new(
        "WGPURenderPipelineDescriptor",
        vertex={"module": module, "entryPoint": "corner"},
        fragment={"module": module, "entryPoint": "colour", "targets": [{"format": FORMAT}]},
    )
    pipeline = own(lib.wgpuDeviceCreateRenderPipeline(device, stages))

    usage = lib.WGPUTextureUsage_RenderAttachment | lib.WGPUTextureUsage_CopySrc
    image = raw.new("WGPUTextureDescriptor", size=(SIZE, SIZE), format=FORMAT, usage=usage)
    texture = own(lib.wgpuDeviceCreateTexture(device, image))
    view = own(lib.wgpuTextureCreateView(texture, ffi.NULL))
    usage = lib.WGPUBufferUsage_CopyDst | lib.WGPUBufferUsage_MapRead
    descriptor = raw.new("WGPUBufferDescriptor", size=4 * SIZE * SIZE, usage=usage)
    buffer = own(lib.wgpuDeviceCreateBuffer(device, descriptor))
    raw.check(device)

    encoder = own(lib.wgpuDeviceCreateCommandEncoder(device, ffi.NULL))
    blue = {"loadOp": lib.WGPULoadOp_Clear, "storeOp": lib.WGPUStoreOp_Store, "clearValue": (0, 0, 1, 1)}
    targets = raw.new("WGPURenderPassDescriptor", colorAttachments=[{"view": view, **blue}])
    drawing = own(lib.wgpuCommandEncoderBeginRenderPass(encoder, targets))
    lib.wgpuRenderPassEncoderSetPipeline(drawing, pipeline)
    lib.wgpuRenderPassEncoderDraw(drawing, 3, 1, 0, 0)
    lib.wgpuRenderPassEncoderEnd(drawing)
    texels = raw.new("WGPUTexelCopyTextureInfo", texture=texture)
    rows = raw.new("WGPUTexelCopyBufferInfo", buffer=buffer, layout={"bytesPerRow": 4 * SIZE})
    lib.wgpuCommandEncoderCopyTextureToBuffer(encoder, texels, rows, ffi.addressof(image.size))
    raw.submit(device, encoder)
    pixels = raw.read_buffer(device, buffer)

# A pixel is drawn if its centre is inside the triangle, whose tip is at the top.
for y in range(SIZE):
    for x in range(SIZE):
        is_inside = 2 * abs(x + 0.5 - SIZE / 2) < y + 0.5
        pixel = tuple(pixels[4 * (y * SIZE + x) :][:4])
        assert pixel == ((255, 0, 0, 255) if is_inside else (0, 0, 255, 255)), f"({x}, {y}) is {pixel}"
print(f"All {SIZE * SIZE:,} pixels are right: {pixels[::4].count(255):,} red on blue.")
