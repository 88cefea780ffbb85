// Validates the workgroup counts of an indirect dispatch, and copies them to the buffer that the dispatch reads.
// Counts over the device's limit become zeros, and the receipt records that. gpu/runtime/commands.py launches this.

override FIRST: u32; // Where the three counts start in `source`
override MAX_GROUPS: u32;

@group(0) @binding(0) var<storage> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> checked: vec3u;
@group(0) @binding(2) var<storage, read_write> receipt: array<u32, 3>;

const SKIPPED = 2u; // The position of `skipped` in receipt.wgsl's Counter

@compute @workgroup_size(1)
fn indirect_main() {
    var groups = vec3u(source[FIRST], source[FIRST + 1u], source[FIRST + 2u]);
    if any(groups > vec3u(MAX_GROUPS)) {
        groups = vec3u(0u);
        receipt[SKIPPED] += 1u;
    }
    checked = groups;
}
