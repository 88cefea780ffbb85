// Quantizes rotated residuals z to RaBitQ's levels y. It also computes the dot products from which the host derives
// each row's scale and bias. search/rabitq/codec.py has the formulas.
//
// A thread takes a row, and reads it three times: to find its norm, to choose its step, and to write its codes.

// include quantize/rabitq_levels

struct Params {
    count: u32,
    width: u32, // vec4s in a row
    n_list: u32,
}

// The record that precedes a row's codes in `out`. `label` is the number of the row's list. The rest are dot products:
// `yz` is that of y and z, and so on. w is the anchor of the row's list, and m is the rotated mean.
struct Sums {
    label: u32,
    zz: f32,
    yz: f32,
    yw: f32,
    zw: f32,
    ym: f32,
    zm: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> rotated: array<vec4f>;
@group(0) @binding(2) var<storage> anchors: array<vec4f>; // one for each list, and then the rotated mean
@group(0) @binding(3) var<storage> labels: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<u32>;

const THREADS = 64u;
const SUMS = 7u; // Words in a Sums
const MIDDLE = f32(1u << (BITS - 1u)); // The least code of a positive value
const MIN_SQUARE = 1e-30; // Keeps the scale finite for a zero residual.

// Returns the float32 bits of the sum of a vector's components.
fn total(v: vec4f) -> u32 {
    return bitcast<u32>((v.x + v.y) + (v.z + v.w));
}

// Tries eight quantization steps, and returns the inverse of the one whose levels have the greatest cosine with z.
fn best_inverse_step(first: u32, inverse_rms: f32) -> f32 {
    const FINE = 1.0 / (MIN_STEP + STEP_RANGE / 8.0 * vec4f(0.5, 1.5, 2.5, 3.5));
    const COARSE = 1.0 / (MIN_STEP + STEP_RANGE / 8.0 * vec4f(4.5, 5.5, 6.5, 7.5));
    var dots: array<vec4f, 2>;
    var squares: array<vec4f, 2>;
    for (var column = 0u; column < params.width; column++) {
        let sizes = abs(rotated[first + column]) * inverse_rms;
        for (var i = 0u; i < 4; i++) { // unrolled
            for (var j = 0u; j < 2; j++) { // unrolled
                let y = min(floor(sizes[i] * select(FINE, COARSE, j == 1u)), vec4f(MIDDLE - 1.0)) + 0.5;
                dots[j] += y * sizes[i];
                squares[j] += y * y;
            }
        }
    }
    var best = vec2f(); // The best step's squared cosine, up to a constant factor, and the step's inverse
    for (var j = 0u; j < 2; j++) { // unrolled
        for (var i = 0u; i < 4; i++) { // unrolled
            let own = vec2f(dots[j][i] * dots[j][i] / squares[j][i], select(FINE, COARSE, j == 1u)[i]);
            best = select(best, own, own.x > best.x);
        }
    }
    return best.y;
}

@compute @workgroup_size(THREADS)
fn encode_rabitq_main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= params.count {
        return;
    }
    let first = id.x * params.width;
    var zz = vec4f();
    for (var column = 0u; column < params.width; column++) {
        zz += rotated[first + column] * rotated[first + column];
    }
    var scale = inverseSqrt(max(bitcast<f32>(total(zz)), MIN_SQUARE) / f32(4u * params.width));
    if BITS > 1u {
        scale *= best_inverse_step(first, scale);
    }

    let label = labels[id.x];
    let words = params.width / QUADS;
    let start = id.x * (SUMS + words);
    var yz = vec4f();
    var yw = vec4f();
    var zw = vec4f();
    var ym = vec4f();
    var zm = vec4f();
    for (var nth = 0u; nth < words; nth++) {
        var word = 0u;
        for (var j = 0u; j < QUADS; j++) { // unrolled
            let column = nth * QUADS + j;
            let z = rotated[first + column];
            let w = anchors[label * params.width + column];
            let m = anchors[params.n_list * params.width + column];
            let codes = clamp(floor(z * scale) + MIDDLE, vec4f(), vec4f(f32(MAX_CODE)));
            let y = 2.0 * codes - f32(MAX_CODE);
            let bytes = vec4u(codes) << vec4u(0u, 8u, 16u, 24u);
            word |= (bytes.x | bytes.y | bytes.z | bytes.w) << (BITS * j);
            yz += y * z;
            yw += y * w;
            zw += z * w;
            ym += y * m;
            zm += z * m;
        }
        out[start + SUMS + nth] = word;
    }
    let sums = array(label, total(zz), total(yz), total(yw), total(zw), total(ym), total(zm));
    for (var i = 0u; i < SUMS; i++) { // unrolled
        out[start + i] = sums[i];
    }
}
