// Defines a cluster's statistics, and the fixed-point sums of its rows.
//
// Atomic additions happen in any order, so only integers give the same sum twice. Each row's difference from its
// centroid is counted in units that put the cluster's radius just under 2^30. A sum is a signed `low` word, and a
// `high` word that counts how often the low one has wrapped.

struct Cluster {
    count: atomic<u32>,
    radius: atomic<u32>, // the bits of the greatest distance of a row from the centroid
}

// Returns the float32 bits of one unit, which is a power of two.
fn unit_bits(radius: u32) -> u32 {
    return (max(radius >> 23u, 30u) - 29u) << 23u;
}

// Returns a sum's position in `low` and `high`. A cluster has four runs of `width` sums, one for each component of
// its vec4s, so that neighbouring threads add to neighbouring words.
fn sum_index(cluster: u32, component: u32, column: u32, width: u32) -> u32 {
    return (cluster * 4u + component) * width + column;
}
