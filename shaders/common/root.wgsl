// Computes a square root more accurately than WGSL's sqrt, which may be a few bits off.

// Refines sqrt by one Newton step, so that the root of 9 is exactly 3. A subnormal square gives 0 on every GPU.
// Without that rule, the step would divide by 0 where sqrt flushes subnormals.
fn root(square: f32) -> f32 {
    const MIN_NORMAL = 0x1p-126f;
    let rough = sqrt(max(square, MIN_NORMAL));
    return select(rough + fma(-rough, rough, square) / (2.0 * rough), 0.0, square < MIN_NORMAL);
}
