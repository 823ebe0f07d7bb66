// Kernels that do the work of several ranks at once, on the callers' own buffers. None waits for anything.
// After a change, run ./rebuild. src/launch.rs mirrors the structs.
#include "pass.cuh"

// The inputs start at pointers[first], and the outputs follow them. All are multiples of `alignment`.
struct Move {
    u64 bytes;
    u16 first, inputs, outputs, alignment;
};

struct Batch {
    Arithmetic arithmetic;
    Move moves[32];
    u64 pointers[128];
};

INLINE Pass pass_of(const Batch &batch) {
    const Move move = batch.moves[blockIdx.y];
    const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, threads = u64(gridDim.x) * blockDim.x;
    return {batch.pointers + move.first, move.bytes, thread, threads, move.inputs, move.outputs, move.alignment};
}

#define MOVE_KERNEL(name) extern "C" __global__ void name(const __grid_constant__ Batch batch)
#define FOLD_KERNEL(name, E) MOVE_KERNEL(move_##name) { fold<E>(batch.arithmetic, pass_of(batch)); }

MOVE_KERNEL(move_bytes) { copy_from(pass_of(batch), 0); }
FOR_EACH_ELEMENT(FOLD_KERNEL)
