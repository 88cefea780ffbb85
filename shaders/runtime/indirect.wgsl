// Checks the workgroup counts of an indirect dispatch, and copies them to where it reads them.
// See check_counts in gpu/runtime/commands.py.

override FIRST: u32; // Where the three counts start in `source`
override MAX_GROUPS: u32;

@group(0) @binding(0) var<storage> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> checked: vec3u;
@group(0) @binding(2) var<storage, read_write> receipt: array<u32, 3>;

const SKIPPED = 2u; // That member of receipt.wgsl's Counter

@compute @workgroup_size(1)
fn indirect_main() {
    var groups = vec3u(source[FIRST], source[FIRST + 1u], source[FIRST + 2u]);
    if any(groups > vec3u(MAX_GROUPS)) {
        groups = vec3u(0u);
        receipt[SKIPPED] += 1u;
    }
    checked = groups;
}
