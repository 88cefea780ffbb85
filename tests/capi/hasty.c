/* Returns from main with a dispatch under way. A later exit handler prints whether the work was waited for. */
#define main example_main /* For its open_device and check */
#include "../../examples/c/own_device.c"
#undef main

static int is_done;

static void on_done(WGPUQueueWorkDoneStatus status, WGPUStringView why, void *unused, void *also_unused) {
    (void)why, (void)unused, (void)also_unused;
    is_done = status == WGPUQueueWorkDoneStatus_Success;
}

static void report(void) { puts(is_done ? "done" : "not done"); }

int main(void) {
    atexit(report);
    wn_host host = open_device();
    wn_device device;
    wn_kernel kernel;
    check(wn_device_adopt(&host, 0, &device));
    check(wn_kernel_create(device, "@compute @workgroup_size(1) fn main() {}", NULL, &kernel));
    check(wn_kernel_dispatch(kernel, NULL, 0, &(wn_grid){.counts = {1, 1, 1}}));
    wgpuQueueOnSubmittedWorkDone(wgpuDeviceGetQueue(host.device),
        (WGPUQueueWorkDoneCallbackInfo){.mode = WGPUCallbackMode_AllowProcessEvents, .callback = on_done});
    return is_done;
}
