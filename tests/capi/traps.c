/* A host that traps floating-point errors, rounds upwards and flushes tiny values to zero. It runs a kernel and a
 * search, and prints the first thing that is wrong, or "fine". */
#define _GNU_SOURCE
#include <fenv.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "wgpu_native_ffi.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define TRAPPED (_MM_MASK_INVALID | _MM_MASK_DIV_ZERO | _MM_MASK_OVERFLOW)
#define DENORMALS_ARE_ZERO 0x40

static void set_unusual_arithmetic(void) {
    fesetround(FE_UPWARD);
#ifdef __GLIBC__
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW); /* This sets the x87's traps too. */
#endif
    _mm_setcsr((_mm_getcsr() & ~TRAPPED & ~_MM_EXCEPT_MASK) | _MM_FLUSH_ZERO_ON | DENORMALS_ARE_ZERO);
}

static unsigned long read_arithmetic(void) {
    unsigned long settings = _mm_getcsr();
#ifdef __GLIBC__
    settings |= (unsigned long)fegetexcept() << 16;
#endif
    return settings;
}

#else /* Most Arm processors have no traps. */
static void set_unusual_arithmetic(void) {
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
}

static unsigned long read_arithmetic(void) { return (unsigned long)fegetround() | fetestexcept(FE_ALL_EXCEPT); }
#endif

#define REQUIRE(holds) \
    if (!(holds)) { printf("%s: %s\n", #holds, wn_last_error()); exit(0); }
/* The call must give this status, and leave the settings and the flags as they were. */
#define EXPECT(status, ...) \
    { unsigned long before = read_arithmetic(); REQUIRE((__VA_ARGS__) == status) REQUIRE(read_arithmetic() == before) }

static const char WGSL[] =
    "@group(0) @binding(0) var<storage, read_write> x: array<f32>;\n"
    "@compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) {\n"
    "    x[id.x] = min(1.0 / x[id.x], 9.0);\n" /* A software adapter divides by zero on a thread of its own. */
    "}\n";

static void search(wn_device device) {
    float rows[] = {0, 0, 3, 4, 1e18f, 0}, query[] = {0, 5}, scores[3];
    int64_t ids[3];
    uint64_t found;
    wn_index index;
    wn_input queries = {.rows = 1, .dim = 2, .data = query};
    EXPECT(WN_OK, wn_flat_create(device, 2, WN_METRIC_COSINE, WN_FLOAT32, &index))
    EXPECT(WN_OK, wn_index_add(index, &(wn_input){.rows = 3, .dim = 2, .data = rows}, NULL, NULL))
    EXPECT(WN_OK, wn_index_search(index, &queries, 3, NULL, scores, ids, &found))
    REQUIRE(found == 3 && ids[0] == 1 && scores[0] > 0.7999f && scores[0] < 0.8001f && scores[2] == 0)
    query[1] = FLT_MAX; /* Checking this query overflows. */
    EXPECT(WN_ERROR_INPUT, wn_index_search(index, &queries, 3, NULL, scores, ids, &found))
}

int main(void) {
    set_unusual_arithmetic();
    wn_device cpu, device;
    EXPECT(WN_OK, wn_device_open_cpu(&cpu))
    EXPECT(WN_OK, wn_device_open(NULL, 0, &device))
    search(cpu);
    search(device);

    float values[] = {0, 2, 4, 8};
    wn_buffer buffer;
    wn_kernel kernel;
    EXPECT(WN_OK, wn_buffer_create(device, values, sizeof values, 0, &buffer))
    EXPECT(WN_OK, wn_kernel_create(device, WGSL, NULL, &kernel))
    EXPECT(WN_OK, wn_kernel_dispatch(kernel, &(wn_argument){.buffer = buffer}, 1, &(wn_grid){.counts = {4}}))
    EXPECT(WN_OK, wn_buffer_read(buffer, 0, values, sizeof values))
    REQUIRE(values[1] == 0.5f && values[3] == 0.125f)
    puts("fine");
    return 0; /* The device is still open, so the library's exit handler runs under the traps too. */
}
