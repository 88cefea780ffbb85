// The rows of a chunk that one dispatch visits: the multiples of `stride`, less those that a coarser
// round has visited. search/webgpu/rounds.py says why.

struct Sample {
    first: u32,  // how many of those rows earlier dispatches took
    size: u32,
    stride: u32,
    run: u32,    // multiples between two that are left out; 0 if none is
}

fn sampled_row(sample: Sample, position: u32) -> u32 {
    let nth = sample.first + position;
    if sample.run == 0u {
        return nth * sample.stride;
    }
    return (nth + nth / sample.run + 1u) * sample.stride;
}

// How many of so many consecutive rows a sample visits.
fn sampled_count(sample: Sample, rows: u32) -> u32 {
    let multiples = (rows + sample.stride - 1u) / sample.stride;
    return multiples - select((multiples + sample.run) / (sample.run + 1u), 0u, sample.run == 0u);
}
