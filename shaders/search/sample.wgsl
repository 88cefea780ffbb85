// Describes the rows of a chunk that one dispatch visits. They are the multiples of `stride`, except those that an
// earlier, thinner sample has visited. search/webgpu/rounds.py explains why a search goes in such rounds.

struct Sample {
    first: u32, // how many of the sample's rows earlier dispatches took
    size: u32,  // how many rows this dispatch takes
    stride: u32,
    run: u32,   // how many multiples lie between two that are skipped; 0 if none is skipped
}

// Returns the row at a position of this dispatch's part of the sample.
fn sampled_row(sample: Sample, position: u32) -> u32 {
    let nth = sample.first + position;
    if sample.run == 0u {
        return nth * sample.stride;
    }
    return (nth + nth / sample.run + 1u) * sample.stride;
}

// Returns how many rows the sample visits in a range of `rows` consecutive ones.
fn sampled_count(sample: Sample, rows: u32) -> u32 {
    let multiples = (rows + sample.stride - 1u) / sample.stride;
    return multiples - select((multiples + sample.run) / (sample.run + 1u), 0u, sample.run == 0u);
}
