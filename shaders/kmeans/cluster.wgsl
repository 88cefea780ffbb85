// What is known of a cluster, and how its rows are added up.
//
// Atomic additions come in any order, so only integers give the same sum twice. Each row's difference from
// its centroid is counted in units that put the cluster's radius just under 2^30. A sum is a signed `low`
// word, and a `high` one that counts how often that has wrapped. In both, a centroid's values lie as four
// runs of `width`, one for each component of the vec4s, so that neighbouring threads add side by side.

struct Cluster {
    count: atomic<u32>,
    radius: atomic<u32>, // the bits of the greatest distance
}

// The bits of the power of two that is one unit
fn unit_bits(radius: u32) -> u32 {
    return (max(radius >> 23u, 30u) - 29u) << 23u;
}

fn sum_index(cluster: u32, component: u32, column: u32, width: u32) -> u32 {
    return (cluster * 4u + component) * width + column;
}
