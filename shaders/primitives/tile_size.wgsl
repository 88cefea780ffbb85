// The size of a tile: the consecutive values that one workgroup scans, compresses or sorts.

const THREADS = 256u;
// An odd number puts the threads' runs in different banks of workgroup memory. This is the largest that leaves room for
// the other arrays in WebGPU's default 16 KiB.
const PER_THREAD = 13u;
const TILE = THREADS * PER_THREAD;
