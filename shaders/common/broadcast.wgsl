// Passes a word from one thread to its whole workgroup.
//
// The word is atomic for the sake of Apple's GPUs. naga gives Metal its workgroup memory as references, and Metal's
// compiler assumes that a barrier cannot change what they point to. If one thread has stored to a plain variable, it
// may move the others' loads above the barrier (gfx-rs/wgpu issue 4500). It leaves atomic loads where they are.

var<workgroup> broadcast_word: atomic<u32>;

// Returns the sender's `word`. Every thread must call this, and at most one is the sender. It includes a barrier.
fn broadcast(is_sender: bool, word: u32) -> u32 {
    if is_sender {
        atomicStore(&broadcast_word, word);
    }
    return workgroupUniformLoad(&broadcast_word);
}
