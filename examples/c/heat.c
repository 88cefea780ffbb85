/* Heat spreading through a plate: a kernel of its own, stepped in time by a sequence. It prints the temperatures.
 *
 *     wgpu-native-ffi build-c wn
 *     cmake -S . -B build -DCMAKE_PREFIX_PATH="$PWD/wn" && cmake --build build
 */
#include <stdio.h>
#include <stdlib.h>

#include "wgpu_native_ffi.h"

enum { WIDTH = 60, HEIGHT = 36, STEPS = 200 };

/* One explicit Euler step. The edges are insulated, and a heater adds to one cell. */
static const char WGSL[] =
    "override WIDTH: i32;\n"
    "override HEIGHT: i32;\n"
    "struct Params { heater: vec2i, power: f32, diffusion: f32 }\n"
    "@group(0) @binding(0) var<storage> before: array<f32>;\n"
    "@group(0) @binding(1) var<storage, read_write> after: array<f32>;\n"
    "@group(0) @binding(2) var<uniform> params: Params;\n"
    "fn at(x: i32, y: i32) -> f32 { return before[clamp(y, 0, HEIGHT - 1) * WIDTH + clamp(x, 0, WIDTH - 1)]; }\n"
    "@compute @workgroup_size(8, 8) fn diffuse(@builtin(global_invocation_id) id: vec3u) {\n"
    "    let x = i32(id.x);\n"
    "    let y = i32(id.y);\n"
    "    if x >= WIDTH || y >= HEIGHT { return; }\n"
    "    let laplacian = at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1) - 4 * at(x, y);\n"
    "    let heat = select(0.0, params.power, all(vec2(x, y) == params.heater));\n"
    "    after[y * WIDTH + x] = at(x, y) + params.diffusion * laplacian + heat;\n"
    "}\n";

typedef struct {
    int32_t heater[2];
    float power, diffusion;
} Params;

static void check(wn_status status) {
    if (status != WN_OK) {
        fprintf(stderr, "%s\n", wn_last_error());
        exit(1);
    }
}

int main(void) {
    static float plate[HEIGHT][WIDTH];
    for (int y = 0; y < HEIGHT; y++) plate[y][0] = 100;

    wn_device device;
    check(wn_device_open(NULL, 0, &device));
    wn_buffer buffers[2];
    check(wn_buffer_create(device, plate, sizeof plate, 0, &buffers[0]));
    check(wn_buffer_create(device, NULL, sizeof plate, 0, &buffers[1]));
    wn_constant constants[] = {{"WIDTH", WIDTH}, {"HEIGHT", HEIGHT}};
    wn_kernel diffuse;
    check(wn_kernel_create(device, WGSL, &(wn_kernel_options){.constants = constants, .constant_count = 2}, &diffuse));

    /* Two steps, there and back again, so that each run ends in the first buffer. */
    Params params = {.heater = {40, 10}, .power = 5, .diffusion = 0.2f};
    wn_argument value = {.name = "params", .data = &params, .size = sizeof params};
    wn_grid grid = {.kind = WN_GRID_THREADS, .counts = {WIDTH, HEIGHT, 1}};
    wn_sequence sequence;
    uint32_t steps[2];
    check(wn_sequence_create(device, &sequence));
    for (int i = 0; i < 2; i++) {
        wn_argument arguments[] = {{.buffer = buffers[i]}, {.buffer = buffers[1 - i]}, value};
        check(wn_sequence_add(sequence, diffuse, arguments, 3, &grid, &steps[i]));
    }
    check(wn_sequence_run(sequence, STEPS / 2, NULL));

    params.power = 0; /* As many steps again, with the heater off */
    for (int i = 0; i < 2; i++) check(wn_sequence_update(sequence, steps[i], &value, 1, NULL));
    check(wn_sequence_run(sequence, STEPS / 2, NULL));

    check(wn_buffer_read(buffers[0], 0, plate, sizeof plate));
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) printf("%.5f%c", plate[y][x], x + 1 < WIDTH ? ' ' : '\n');
    }
    check(wn_shutdown());
    return 0;
}
