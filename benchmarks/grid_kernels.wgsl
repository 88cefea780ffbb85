// Three small kernels on a 26 x 60 grid, for dispatch.py. A thread computes one point.
//
// The state holds two grids and a flag. A kernel reads the grid at SOURCE and writes the other one.

const LEVELS = 26u;
const PAGES = 60u;
const POINTS = LEVELS * PAGES;

// Where each operator starts, in `operators`
const STENCIL = 0u;                      // 5 x POINTS
const TRANSFORM = STENCIL + 5u * POINTS; // PAGES x PAGES
const PAGE = TRANSFORM + PAGES * PAGES;  // LEVELS x LEVELS x PAGES
const FLAG = 2u * POINTS;                // in `state`

@group(0) @binding(0) var<storage> operators: array<f32>;
@group(0) @binding(1) var<storage, read_write> state: array<f32>;
// With the extra uniform, the next line goes and the one after it loses its comment marks.
const gain = 1.0;
// @group(0) @binding(2) var<uniform> gain: f32;

override WORKGROUP_SIZE = 128u;
override SOURCE = 0u;
override EARLY_EXIT = false;

fn is_idle(point: u32) -> bool {
    return point >= POINTS || (EARLY_EXIT && state[FLAG] != 0.0);
}

fn read(point: u32) -> f32 {
    return state[SOURCE * POINTS + point];
}

fn write(point: u32, value: f32) {
    state[(1u - SOURCE) * POINTS + point] = gain * value;
}

// Five points: periodic along the 60, and zero beyond the ends of the 26.
@compute @workgroup_size(WORKGROUP_SIZE)
fn stencil(@builtin(global_invocation_id) id: vec3u) {
    let point = id.x;
    if is_idle(point) { return; }
    let line = point - point % PAGES;
    var sum = operators[STENCIL + point] * read(point);
    sum += operators[STENCIL + POINTS + point] * read(line + (point + PAGES - 1u) % PAGES);
    sum += operators[STENCIL + 2u * POINTS + point] * read(line + (point + 1u) % PAGES);
    if point >= PAGES { sum += operators[STENCIL + 3u * POINTS + point] * read(point - PAGES); }
    if point + PAGES < POINTS { sum += operators[STENCIL + 4u * POINTS + point] * read(point + PAGES); }
    write(point, sum);
}

// One dense 60 x 60 matrix along the 60.
@compute @workgroup_size(WORKGROUP_SIZE)
fn transform(@builtin(global_invocation_id) id: vec3u) {
    let point = id.x;
    if is_idle(point) { return; }
    let column = point % PAGES;
    var sum = 0.0;
    for (var i = 0u; i < PAGES; i++) {
        sum += read(point - column + i) * operators[TRANSFORM + i * PAGES + column];
    }
    write(point, sum);
}

// For each of the 60 pages, its own dense 26 x 26 matrix along the 26.
@compute @workgroup_size(WORKGROUP_SIZE)
fn page(@builtin(global_invocation_id) id: vec3u) {
    let point = id.x;
    if is_idle(point) { return; }
    var sum = 0.0;
    for (var i = 0u; i < LEVELS; i++) {
        sum += read(i * PAGES + point % PAGES) * operators[PAGE + i * POINTS + point];
    }
    write(point, sum);
}
