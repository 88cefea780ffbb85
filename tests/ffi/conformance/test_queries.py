"""Query sets: occlusion, timestamps and pipeline statistics."""

import time

import pytest

from wgpu_native_ffi import ffi, raw

from .marks import calls, for_each_kind, with_features
from .support import INCREMENT, lib, pack, painting, recording

RESOLVE_ALIGNMENT = 256  # Bytes. Results are resolved to an offset that is a multiple of this.
UNWRITTEN = 2**64 - 1


def resolve(gpu, queries, first, count):
    """Return some results of a query set. Each must have been written, or the GPU may wait for it."""
    buffer = gpu.buffer(b"\xff" * 2 * RESOLVE_ALIGNMENT, "QueryResolve")
    with gpu.commands() as encoder:
        encoder.ResolveQuerySet(queries, first, count, buffer, RESOLVE_ALIGNMENT)
    values = list(memoryview(raw.read_buffer(gpu.device, buffer)).cast("Q"))
    start = RESOLVE_ALIGNMENT // 8
    assert [i for i, value in enumerate(values) if value != UNWRITTEN] == list(range(start, start + count))
    return values[start : start + count]


@calls("wgpuDeviceCreateQuerySet", "wgpuQuerySetGetCount", "wgpuQuerySetGetType")
@with_features("TimestampQuery")
def test_a_query_set_reports_its_type_and_count(gpu):
    for query_type, count in [(lib.WGPUQueryType_Occlusion, 3), (lib.WGPUQueryType_Timestamp, 5)]:
        queries = gpu.create("QuerySet", type=query_type, count=count)
        assert (lib.wgpuQuerySetGetType(queries), lib.wgpuQuerySetGetCount(queries)) == (query_type, count)


@calls(
    "wgpuRenderPassEncoderBeginOcclusionQuery",
    "wgpuRenderPassEncoderEndOcclusionQuery",
    "wgpuCommandEncoderResolveQuerySet",
)
def test_an_occlusion_query_says_whether_its_own_draws_painted(gpu):
    queries = gpu.create("QuerySet", type="Occlusion", count=4)
    with gpu.render_pass(gpu.canvas(), occlusionQuerySet=queries) as render:
        render.SetPipeline(gpu.render_pipeline(painting("1u")))
        for index, first_vertex in [(1, 30), (2, 0), (3, 30)]:  # Vertex 30 lies beyond the canvas.
            render.BeginOcclusionQuery(index)
            render.Draw(3, 1, first_vertex, 0)
            render.EndOcclusionQuery()
            render.Draw(3, 1, 0, 0)
    assert [samples > 0 for samples in resolve(gpu, queries, 1, 3)] == [False, True, False]


@for_each_kind(["CommandEncoder", "ComputePassEncoder", "RenderPassEncoder"], "WriteTimestamp")
@with_features("TimestampQuery", "TimestampQueryInsideEncoders", "TimestampQueryInsidePasses")
def test_a_later_timestamp_is_larger(gpu, kind):
    queries = gpu.create("QuerySet", type="Timestamp", count=2)
    for index in (1, 0):
        with recording(gpu, kind) as encoder:
            encoder.WriteTimestamp(queries, index)
        raw.wait(gpu.device)
        time.sleep(0.002)
    later, earlier = resolve(gpu, queries, 0, 2)
    assert 0 < earlier < later


@pytest.mark.parametrize("kind", ["ComputePassEncoder", "RenderPassEncoder"])
@with_features("TimestampQuery")
def test_a_pass_stamps_its_beginning_and_its_end(gpu, kind):
    queries = gpu.create("QuerySet", type="Timestamp", count=2)
    writes = {"querySet": queries, "beginningOfPassWriteIndex": 1, "endOfPassWriteIndex": 0}
    with recording(gpu, kind, timestampWrites=writes):
        pass
    end, beginning = resolve(gpu, queries, 0, 2)
    assert 0 < beginning <= end


@calls("wgpuQueueGetTimestampPeriod")
@with_features("TimestampQuery", "TimestampQueryInsideEncoders")
def test_the_period_turns_ticks_into_nanoseconds(gpu):
    pause = 0.02
    queries = gpu.create("QuerySet", type="Timestamp", count=2)
    start = time.perf_counter()
    for index in range(2):
        with gpu.commands() as encoder:
            encoder.WriteTimestamp(queries, index)
        raw.wait(gpu.device)
        time.sleep(pause)
    elapsed = time.perf_counter() - start

    first, second = resolve(gpu, queries, 0, 2)
    seconds = (second - first) * lib.wgpuQueueGetTimestampPeriod(gpu.queue) * 1e-9
    assert pause / 2 < seconds < 2 * elapsed


@for_each_kind(
    ["ComputePassEncoder", "RenderPassEncoder"], "BeginPipelineStatisticsQuery", "EndPipelineStatisticsQuery"
)
@with_features("PipelineStatisticsQuery")
def test_a_statistics_query_counts_only_its_own_invocations(gpu, kind):
    is_compute = kind == "ComputePassEncoder"
    statistic = "ComputeShaderInvocations" if is_compute else "VertexShaderInvocations"
    extras = raw.new("WGPUQuerySetDescriptorExtras", pipelineStatistics=[statistic])
    queries = gpu.create("QuerySet", type="PipelineStatistics", count=2, nextInChain=extras)
    pipeline = gpu.compute_pipeline(INCREMENT) if is_compute else gpu.render_pipeline(painting("1u"))

    def invoke(encoder, count):
        if is_compute:
            encoder.SetBindGroup(0, gpu.bind(pipeline, gpu.buffer(pack(0))), 0, ffi.NULL)
            encoder.DispatchWorkgroups(count, 1, 1)
        else:
            encoder.Draw(count, 1, 0, 0)

    with recording(gpu, kind) as encoder:
        encoder.SetPipeline(pipeline)
        for index, count in [(1, 6), (0, 60)]:
            encoder.BeginPipelineStatisticsQuery(queries, index)
            invoke(encoder, count)
            encoder.EndPipelineStatisticsQuery()
            invoke(encoder, 600)
    many, few = resolve(gpu, queries, 0, 2)
    assert 0 < few < many < 600  # A driver may run a few more invocations than were asked for.
