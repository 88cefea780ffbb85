// WGSL's sqrt may be a few bits off. After one Newton step the root of 9 is 3.
//
// A subnormal square gives 0 on every GPU. Where only sqrt flushes subnormals, the step would divide by 0.
fn root(square: f32) -> f32 {
    const MIN_NORMAL = 0x1p-126f;
    let rough = sqrt(max(square, MIN_NORMAL));
    return select(rough + fma(-rough, rough, square) / (2.0 * rough), 0.0, square < MIN_NORMAL);
}
