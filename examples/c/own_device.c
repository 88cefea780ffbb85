/* Searches vectors that are in the program's own buffer, on its own device, and goes on using both.
 *
 *     wgpu-native-ffi build-c wn
 *     cc own_device.c $(PKG_CONFIG_PATH=wn pkg-config --cflags --libs wgpu-native-ffi wgpu-native) -o own_device
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <webgpu/webgpu.h>
#include <webgpu/wgpu.h>

#include "wgpu_native_ffi.h"

enum { ROWS = 1000, DIM = 16, QUERIES = 2, K = 3 };

static void require(int holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "%s\n", otherwise);
        exit(1);
    }
}

static void check(wn_status status) { require(status == WN_OK, wn_last_error()); }

static void on_adapter(WGPURequestAdapterStatus status, WGPUAdapter adapter, WGPUStringView why, void *host, void *unused) {
    (void)why, (void)unused;
    require(status == WGPURequestAdapterStatus_Success, "There is no adapter.");
    ((wn_host *)host)->adapter = adapter;
}

static void on_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView why, void *host, void *unused) {
    (void)why, (void)unused;
    require(status == WGPURequestDeviceStatus_Success, "There is no device.");
    ((wn_host *)host)->device = device;
}

static void on_map(WGPUMapAsyncStatus status, WGPUStringView why, void *unused, void *also_unused) {
    (void)why, (void)unused, (void)also_unused;
    require(status == WGPUMapAsyncStatus_Success, "The buffer cannot be mapped.");
}

static wn_host open_device(void) {
    wn_host host = {.instance = wgpuCreateInstance(NULL), .get_version = wgpuGetVersion};
    WGPURequestAdapterOptions fast = {.powerPreference = WGPUPowerPreference_HighPerformance};
    WGPUCallbackMode mode = WGPUCallbackMode_AllowProcessEvents; /* wgpu-native answers both at once. */
    wgpuInstanceRequestAdapter(host.instance, &fast,
        (WGPURequestAdapterCallbackInfo){.mode = mode, .callback = on_adapter, .userdata1 = &host});
    wgpuAdapterRequestDevice(host.adapter, NULL,
        (WGPURequestDeviceCallbackInfo){.mode = mode, .callback = on_device, .userdata1 = &host});
    return host;
}

static float read_first(WGPUDevice device, WGPUQueue queue, WGPUBuffer buffer) {
    WGPUBufferDescriptor wanted = {.size = 4, .usage = WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst};
    WGPUBuffer staging = wgpuDeviceCreateBuffer(device, &wanted);
    WGPUCommandEncoder encoder = wgpuDeviceCreateCommandEncoder(device, NULL);
    wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer, 0, staging, 0, 4);
    WGPUCommandBuffer commands = wgpuCommandEncoderFinish(encoder, NULL);
    wgpuQueueSubmit(queue, 1, &commands);
    wgpuBufferMapAsync(staging, WGPUMapMode_Read, 0, 4,
        (WGPUBufferMapCallbackInfo){.mode = WGPUCallbackMode_AllowProcessEvents, .callback = on_map});
    wgpuDevicePoll(device, 1, NULL);
    float first = *(const float *)wgpuBufferGetConstMappedRange(staging, 0, 4);
    wgpuCommandBufferRelease(commands);
    wgpuCommandEncoderRelease(encoder);
    wgpuBufferRelease(staging);
    return first;
}

int main(void) {
    wn_host host = open_device();
    WGPUQueue queue = wgpuDeviceGetQueue(host.device);
    static float values[(ROWS + QUERIES) * DIM];
    for (int i = 0; i < (ROWS + QUERIES) * DIM; i++) values[i] = (float)(i * i % 10007) / 10007;
    WGPUBufferUsage usage = WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;
    WGPUBuffer buffer = wgpuDeviceCreateBuffer(host.device, &(WGPUBufferDescriptor){.size = sizeof values, .usage = usage});
    wgpuQueueWriteBuffer(queue, buffer, 0, values, sizeof values);

    wn_device device;
    wn_index index;
    wn_input rows = {.rows = ROWS, .dim = DIM, .dtype = WN_FLOAT32, .buffer = buffer};
    wn_input queries = {.rows = QUERIES, .dim = DIM, .dtype = WN_FLOAT32, .buffer = buffer, .offset = 4 * ROWS * DIM};
    check(wn_device_adopt(&host, 64 << 20, &device));
    check(wn_flat_create(device, DIM, WN_METRIC_EUCLIDEAN, WN_FLOAT32, &index));
    check(wn_index_add(index, &rows, NULL, NULL));

    float scores[QUERIES * K];
    int64_t ids[QUERIES * K];
    uint64_t found;
    check(wn_index_search(index, &queries, K, NULL, scores, ids, &found));
    for (int i = 0; i < QUERIES * K; i++) printf("query %d: row %" PRId64 " at %f\n", i / K, ids[i], scores[i]);

    /* A result can stay on the GPU too. The device and the buffer outlive the library's use of them. */
    check(wn_norms(device, &queries, &(wn_output){.size = 4 * QUERIES, .buffer = buffer}));
    check(wn_shutdown());
    printf("the first query's length: %f\n", read_first(host.device, queue, buffer));

    wgpuBufferRelease(buffer);
    wgpuQueueRelease(queue);
    wgpuDeviceRelease(host.device);
    wgpuAdapterRelease(host.adapter);
    wgpuInstanceRelease(host.instance);
    return 0;
}
