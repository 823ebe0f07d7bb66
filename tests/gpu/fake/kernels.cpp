// The fake driver's modules, which have the library's real kernels.
#include <string>

#include "../../../components/cuda/kernels/moves.cu"
#include "../../../components/cuda/kernels/windows.cu"
#include "machine.h"

struct Function {
    void (*move)(Batch);
    void (*window)(Launch);
};

template <class Pointer> static void translate(Pointer &address, size_t len) {
    if (!(address = Pointer(behind(uintptr_t(address), len)))) sticky = ILLEGAL_ADDRESS;
}

static void run_moves(const Function *function, Batch batch, unsigned moves) {
    for (blockIdx.y = 0; blockIdx.y < moves; blockIdx.y++) {
        const Move move = batch.moves[blockIdx.y];
        for (int index = move.first; index < move.first + move.inputs + move.outputs; index++) translate(batch.pointers[index], move.bytes);
        if (!sticky) function->move(batch);
    }
}

static void run_windows(const Function *function, Launch launch, unsigned blocks) {
    LOCKED;
    const size_t window_bytes = DATA_OFFSET + size_t(2) * (launch.members - 1) * launch.blocks * launch.region;
    for (u32 member = 0; member < launch.members; member++) translate(launch.windows[member], window_bytes);
    for (Task *task = launch.tasks; task < launch.tasks + launch.task_count; task++) {
        if (task->sources >> launch.me & 1) translate(task->input, task->bytes);
        if (task->targets >> launch.me & 1) translate(task->output, task->bytes);
    }
    if (sticky) return;
    guard.unlock();
    for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) function->window(launch);
}

extern "C" {

Code cuModuleLoadData(void **module, char *text) {
    OUTSIDE_CAPTURE;
    await(guard, [] { return run_all(current.back()); });
    if (MODULE_BYTES > TOTAL - used) return OUT_OF_MEMORY;
    return used += MODULE_BYTES, *module = text, OK;
}
Code cuModuleUnload(void *) { LOCKED; return used -= MODULE_BYTES, OK; }

// Any function that is not one of the library's is the tests' one, which writes to address zero.
Code cuModuleGetFunction(const Function **function, void *, const char *name) {
#define FUNCTIONS(element, ...) {"move_" #element, {move_##element, nullptr}}, {"window_" #element, {nullptr, window_##element}},
    static const auto *functions = new std::map<std::string, Function>{FUNCTIONS(bytes) FOR_EACH_ELEMENT(FUNCTIONS)};
    return *function = functions->count(name) ? &functions->at(name) : nullptr, OK;
}

Code cuLaunchKernel(const Function *function, unsigned columns, unsigned rows, unsigned, unsigned, unsigned, unsigned, unsigned,
                    Stream *stream, void **arguments, void **) {
    HEALTHY;
    if (!function) return enqueue(guard, stream, [] { return sticky = Code(setting("FAKE_CUDA_FAULT", ILLEGAL_ADDRESS)); });
    if (function->move) return enqueue(guard, stream, [=, batch = *(Batch *)*arguments] { return run_moves(function, batch, rows), true; });
    return enqueue_waiting(guard, stream, [=, launch = *(Launch *)*arguments] { run_windows(function, launch, columns); });
}

}
