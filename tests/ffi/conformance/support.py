"""What the conformance tests share. The children of test_aborts.py import it, so it needs no pytest."""

import struct
from contextlib import contextmanager

import wgpu_native_ffi
from wgpu_native_ffi import ffi, raw

called = set()  # The names of the functions that have been called through this module's `lib`.


class RecordingLib:
    """Stands in for ``lib``, and adds each function that is called to `called`."""

    def __getattr__(self, name):
        value = getattr(wgpu_native_ffi.lib, name)
        if not callable(value):
            return value

        def call(*arguments):
            called.add(name)
            return value(*arguments)

        return call


lib = RecordingLib()

ROW_ALIGNMENT = 256  # Bytes. In a copy between a buffer and a texture, rows are a multiple of this apart.


def pack(*words):
    return struct.pack(f"{len(words)}I", *words)


def unpack(data):
    return list(memoryview(data).cast("I"))


class Methods:
    """Calls the functions of a handle's type: ``Methods(queue).Submit`` is wgpuQueueSubmit."""

    def __init__(self, handle):
        self.handle = handle
        self.kind = ffi.typeof(handle).item.cname.removeprefix("struct WGPU").removesuffix("Impl")

    def __getattr__(self, name):
        return lambda *arguments: getattr(lib, f"wgpu{self.kind}{name}")(self.handle, *arguments)


class Callback:
    """A C callback that keeps its calls' arguments, with each message as a str and without the user data."""

    def __init__(self, name, **members):
        self.calls = []
        self.userdata = []
        self._function = ffi.callback(f"WGPU{name}Callback", self._record)
        if name != "UncapturedError":
            members.setdefault("mode", "AllowProcessEvents")
        self.info = raw.new(f"WGPU{name}CallbackInfo", callback=self._function, **members)[0]

    def _record(self, *arguments):
        *values, message, first_userdata, second_userdata = arguments
        self.calls.append((*values, raw.string(message)))
        self.userdata.append((first_userdata, second_userdata))

    @property
    def statuses(self):
        return [call[0] for call in self.calls]


class Gpu:
    """Makes objects on a device, hands each to ``own`` for release, and reads results back."""

    def __init__(self, device, own):
        self.device = device
        self.own = own
        self.queue = own(lib.wgpuDeviceGetQueue(device))

    def create(self, kind, **members):
        """Call ``wgpuDeviceCreate<kind>`` with a descriptor of these members."""
        descriptor = raw.new(f"WGPU{kind}Descriptor", **members)
        return self.own(getattr(lib, f"wgpuDeviceCreate{kind}")(self.device, descriptor))

    def buffer(self, data, usage="Storage"):
        """Return a buffer that holds ``data``, and that can be copied from and to unless it is mappable."""
        if "Map" not in usage:
            usage += "|CopySrc|CopyDst"
        buffer = self.create("Buffer", size=len(data), usage=usage, mappedAtCreation=True)
        ffi.memmove(lib.wgpuBufferGetMappedRange(buffer, 0, len(data)), data, len(data))
        lib.wgpuBufferUnmap(buffer)
        return buffer

    def words(self, buffer):
        return unpack(raw.read_buffer(self.device, buffer))

    def texture(self, size, usage="CopySrc|CopyDst", format="R32Uint", **members):
        return self.create("Texture", size=size, usage=usage, format=format, **members)

    def view(self, texture, **members):
        return self.own(lib.wgpuTextureCreateView(texture, raw.new("WGPUTextureViewDescriptor", **members)))

    def write_texels(self, texture, rows, **place):
        """Write rows of 4-byte texels. ``place`` holds members of WGPUTexelCopyTextureInfo."""
        width = len(rows[0])
        data = b"".join(pack(*row) for row in rows)
        target = raw.new("WGPUTexelCopyTextureInfo", texture=texture, **place)
        layout = raw.new("WGPUTexelCopyBufferLayout", bytesPerRow=4 * width)
        size = raw.new("WGPUExtent3D", width=width, height=len(rows))
        lib.wgpuQueueWriteTexture(self.queue, target, data, len(data), layout, size)

    def texels(self, texture, mipLevel=0, layer=0):
        """Return the rows of one image of a texture, with each 4-byte texel as a number."""
        width = lib.wgpuTextureGetWidth(texture) >> mipLevel
        height = lib.wgpuTextureGetHeight(texture) >> mipLevel
        buffer = self.buffer(bytes(ROW_ALIGNMENT * height))
        source = raw.new("WGPUTexelCopyTextureInfo", texture=texture, mipLevel=mipLevel, origin={"z": layer})
        target = raw.new("WGPUTexelCopyBufferInfo", buffer=buffer, layout={"bytesPerRow": ROW_ALIGNMENT})
        with self.commands() as encoder:
            encoder.CopyTextureToBuffer(source, target, raw.new("WGPUExtent3D", width=width, height=height))
        words = self.words(buffer)
        return [words[start : start + width] for start in range(0, len(words), ROW_ALIGNMENT // 4)]

    def shader(self, code):
        return self.create("ShaderModule", nextInChain=raw.new("WGPUShaderSourceWGSL", code=code))

    def compute_pipeline(self, code, **members):
        return self.create("ComputePipeline", compute={"module": self.shader(code)}, **members)

    def render_pipeline(self, code, target=None, buffers=(), **members):
        """Return a pipeline that draws triangles, by default into an R32Uint texture."""
        module = self.shader(code)
        vertex = {"module": module, "buffers": buffers}
        fragment = {"module": module, "targets": [target or {"format": "R32Uint"}]}
        return self.create("RenderPipeline", vertex=vertex, fragment=fragment, **members)

    def bind(self, pipeline, *resources):
        """Return a pipeline's bind group 0. Each resource is a buffer, or a dict of an entry's members."""
        layout = self.own(Methods(pipeline).GetBindGroupLayout(0))
        entries = [
            {"binding": binding} | (resource if isinstance(resource, dict) else {"buffer": resource})
            for binding, resource in enumerate(resources)
        ]
        return self.create("BindGroup", layout=layout, entries=entries)

    def encoder(self):
        return Methods(self.create("CommandEncoder"))

    def finish(self, encoder):
        """Return an encoder's command buffer. Raise if it is invalid, as submitting it would abort."""
        commands = self.own(encoder.Finish(ffi.NULL))
        raw.check(self.device)
        return commands

    @contextmanager
    def commands(self):
        """Give a command encoder, and submit it at the end of the block."""
        encoder = self.encoder()
        yield encoder
        lib.wgpuQueueSubmit(self.queue, 1, [self.finish(encoder)])

    @contextmanager
    def compute_pass(self, **members):
        """Give a compute pass, and submit it at the end of the block."""
        with self.commands() as encoder:
            descriptor = raw.new("WGPUComputePassDescriptor", **members)
            compute = Methods(self.own(encoder.BeginComputePass(descriptor)))
            yield compute
            compute.End()

    @contextmanager
    def render_pass(self, texture, attachment=None, **members):
        """Give a render pass that first clears ``texture``, and submit it at the end of the block."""
        color = {"view": self.view(texture), "loadOp": "Clear", "storeOp": "Store"} | (attachment or {})
        with self.commands() as encoder:
            descriptor = raw.new("WGPURenderPassDescriptor", colorAttachments=[color], **members)
            render = Methods(self.own(encoder.BeginRenderPass(descriptor)))
            yield render
            render.End()

    def canvas(self, format="R32Uint"):
        """Return a texture of four pixels in a row, to draw into."""
        return self.texture((4, 1), "RenderAttachment|CopySrc|CopyDst", format)

    def bundle_encoder(self):
        return Methods(self.create("RenderBundleEncoder", colorFormats=["R32Uint"]))

    def dispatch(self, pipeline, *resources):
        """Run one workgroup of a pipeline, with the resources given as for `bind`."""
        with self.compute_pass() as compute:
            compute.SetPipeline(pipeline)
            compute.SetBindGroup(0, self.bind(pipeline, *resources), 0, ffi.NULL)
            compute.DispatchWorkgroups(1, 1, 1)

    def map(self, buffer, mode=lib.WGPUMapMode_Read, offset=0, size=None):
        """Map a buffer, wait, and return the status that the callback got."""
        size = lib.wgpuBufferGetSize(buffer) - offset if size is None else size
        callback = Callback("BufferMap")
        lib.wgpuBufferMapAsync(buffer, mode, offset, size, callback.info)
        lib.wgpuDevicePoll(self.device, True, ffi.NULL)
        [status] = callback.statuses
        return status


def recording(gpu, kind, **members):
    """Return a context manager that gives an encoder or a pass of this kind, and submits it."""
    if kind == "CommandEncoder":
        return gpu.commands()
    if kind == "ComputePassEncoder":
        return gpu.compute_pass(**members)
    return gpu.render_pass(gpu.canvas(), **members)


# Adds 1 to the first word of its buffer.
INCREMENT = """
@group(0) @binding(0) var<storage, read_write> count: atomic<u32>;
@compute @workgroup_size(1)
fn main() { atomicAdd(&count, 1u); }
"""

# For `Gpu.canvas`: vertices 3n to 3n + 2 make a triangle that covers the centre of pixel n, and no other's.
CORNER = """
fn corner(vertex: u32) -> vec4f {
    let centre = f32(vertex / 3u) * 0.5 - 0.75;
    let side = f32(vertex % 3u) - 1.0;
    return vec4f(centre + 0.2 * side, 0.9 - 1.8 * abs(side), 0.5, 1.0);
}
"""


def painting(value, declarations="", inputs=""):
    """Return a shader that paints each triangle's pixel with ``value``, a WGSL expression of type u32."""
    return f"""
    {CORNER}
    {declarations}
    struct Corner {{ @builtin(position) at: vec4f, @location(0) @interpolate(flat) value: u32 }}
    @vertex
    fn place(
        @builtin(vertex_index) vertex: u32, @builtin(instance_index) instance: u32, {inputs}
    ) -> Corner {{
        return Corner(corner(vertex), {value});
    }}
    @fragment
    fn paint(point: Corner) -> @location(0) u32 {{ return point.value; }}
    """
