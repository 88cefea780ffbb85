"""AddRef and Release, for each kind of handle."""

from wgpu_native_ffi import ffi, raw
from wgpu_native_ffi.native.handles import reference_count
from wgpu_native_ffi.testing import live_handles

from .marks import for_each_kind
from .support import INCREMENT, Gpu, Methods, lib, pack, painting


def begin_render_pass(gpu):
    color = {"view": gpu.view(gpu.canvas()), "loadOp": "Clear", "storeOp": "Store"}
    descriptor = raw.new("WGPURenderPassDescriptor", colorAttachments=[color])
    return gpu.own(gpu.encoder().BeginRenderPass(descriptor))


def submitted_commands(gpu):
    commands = gpu.finish(gpu.encoder())
    lib.wgpuQueueSubmit(gpu.queue, 1, [commands])  # Otherwise no release would free it.
    return commands


# Each of these makes a handle, and gives it to `gpu.own` last.
MAKERS = {
    "Adapter": lambda gpu: gpu.own(raw.request_adapter(gpu.instance)),
    "BindGroup": lambda gpu: gpu.bind(gpu.compute_pipeline(INCREMENT), gpu.buffer(pack(0))),
    "BindGroupLayout": lambda gpu: gpu.create("BindGroupLayout"),
    "Buffer": lambda gpu: gpu.buffer(pack(0)),
    "CommandBuffer": submitted_commands,
    "CommandEncoder": lambda gpu: gpu.encoder().handle,
    "ComputePassEncoder": lambda gpu: gpu.own(gpu.encoder().BeginComputePass(ffi.NULL)),
    "ComputePipeline": lambda gpu: gpu.compute_pipeline(INCREMENT),
    "Device": lambda gpu: gpu.own(raw.request_device(gpu.own(raw.request_adapter(gpu.instance)))),
    "Instance": lambda gpu: gpu.own(raw.create_instance()),
    "PipelineLayout": lambda gpu: gpu.create("PipelineLayout"),
    "QuerySet": lambda gpu: gpu.create("QuerySet", type="Occlusion", count=1),
    "Queue": lambda gpu: gpu.own(lib.wgpuDeviceGetQueue(gpu.device)),
    "RenderBundle": lambda gpu: gpu.own(gpu.bundle_encoder().Finish(ffi.NULL)),
    "RenderBundleEncoder": lambda gpu: gpu.bundle_encoder().handle,
    "RenderPassEncoder": begin_render_pass,
    "RenderPipeline": lambda gpu: gpu.render_pipeline(painting("1u")),
    "Sampler": lambda gpu: gpu.create("Sampler"),
    "ShaderModule": lambda gpu: gpu.shader(INCREMENT),
    "Texture": lambda gpu: gpu.canvas(),
    "TextureView": lambda gpu: gpu.view(gpu.canvas()),
}
# The instance's report does not count these. All of a device's queue handles share one entry in it.
UNREPORTED = {
    "CommandEncoder",
    "ComputePassEncoder",
    "Instance",
    "Queue",
    "RenderBundleEncoder",
    "RenderPassEncoder",
}


@for_each_kind(MAKERS, "AddRef", "Release")
def test_an_object_lives_until_its_last_reference_is_released(wgpu_instance, wgpu_device, kind):
    handles = []
    gpu = Gpu(wgpu_device, own=lambda handle: handles.append(handle) or handle)
    gpu.instance = wgpu_instance
    MAKERS[kind](gpu)
    subject = Methods(handles.pop())
    report_key = f"{kind[0].lower()}{kind[1:]}s"
    reported = live_handles(wgpu_instance)[report_key]

    counts = [reference_count(subject.handle)]
    for step in (subject.AddRef, subject.AddRef, subject.Release, subject.Release):
        step()
        counts.append(reference_count(subject.handle))
    assert counts == [1, 2, 3, 2, 1]
    assert live_handles(wgpu_instance)[report_key] == reported

    subject.Release()
    assert live_handles(wgpu_instance)[report_key] == reported - (0 if kind in UNREPORTED else 1)
    raw.release(*reversed(handles))


def test_commands_keep_alive_what_the_caller_has_released(gpu):
    counter = gpu.buffer(pack(4))
    with gpu.compute_pass() as compute, raw.releasing() as own:
        short_lived = Gpu(gpu.device, own)
        pipeline = short_lived.compute_pipeline(INCREMENT)
        compute.SetPipeline(pipeline)
        compute.SetBindGroup(0, short_lived.bind(pipeline, counter), 0, ffi.NULL)
        compute.DispatchWorkgroups(1, 1, 1)
    assert gpu.words(counter) == [5]
