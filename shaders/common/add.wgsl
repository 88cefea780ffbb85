// Adds two numbers that are held as bits. The including shader declares ADDS_FLOATS.

// Integers wrap, so one addition serves both int32 and uint32. In every dtype, zero has the bits 0.
fn add(a: u32, b: u32) -> u32 {
    if ADDS_FLOATS {
        return bitcast<u32>(bitcast<f32>(a) + bitcast<f32>(b));
    }
    return a + b;
}
