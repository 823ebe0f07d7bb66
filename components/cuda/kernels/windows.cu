// Kernels that run one rank's plan. They touch only that rank's buffers, and the windows of its team.
// After a change, run ./rebuild. src/window/layout.rs mirrors the structs, and src/window/mod.rs describes the protocol.
#include "pass.cuh"

constexpr u32 MAX_MEMBERS = 16, MAX_BLOCKS = 128, MAX_TASKS = 2 * MAX_MEMBERS + 1, MAX_THREADS = 1024;
constexpr u64 DATA_OFFSET = 64 << 10;
// Counters start just before they wrap, so that every job tests that.
constexpr u32 FIRST_COUNT = 0u - 64;
// A look at host memory takes microseconds, so only one of this many spins takes one.
constexpr u32 SPINS_BETWEEN_LOOKS = 1024;

enum Fault : u32 { NO_FAULT, OVERLAP, MISMATCH };

// The start of a window. Peers write `flags` and `signals_received`, and the data behind it.
struct Window {
    // A pair's turn in the upper half, and the sender's check in the lower.
    volatile u64 flags[MAX_BLOCKS][2][MAX_MEMBERS];
    u32 turns[MAX_BLOCKS][MAX_MEMBERS];
    u32 is_busy[MAX_BLOCKS];
    volatile u32 signals_received[MAX_MEMBERS];
    u32 signals_sent[MAX_MEMBERS], signals_taken[MAX_MEMBERS];
    u32 blocks_done[2];
    volatile u32 has_failed;
};

// In host memory. The host sets `abort`, and clears `has_moved`.
struct Status {
    volatile u32 abort, fault, faulty_call, finished, has_moved, awaited[MAX_MEMBERS];
};

// A stream waits until either byte is set.
struct alignas(4) Signal {
    volatile u8 is_ready, is_aborted;
};

struct Task {
    u64 input, output, bytes;
    u32 piece;
    // Sets of members. This rank's own bit stands for `input` and for `output`.
    u16 sources, targets;
    u32 stage;
};

struct Launch {
    Arithmetic arithmetic;
    Window *windows[MAX_MEMBERS];
    Status *status;
    // By receiver and sender. Null unless streams do the waiting.
    Signal (*signals)[MAX_MEMBERS];
    u32 me, members, blocks, region;
    u32 label, is_captured, is_last, ticket;
    u32 first_step, end_step, stages, task_count;
    // Sets of members: those that are met even without data, that the stream has waited for, and that it will.
    u32 greeted, waited_for, to_wait_for;
    u32 checks_sent[MAX_MEMBERS], checks_expected[MAX_MEMBERS];
    Task tasks[MAX_TASKS];
};

// Each member is always the same thread's.
#define FOR_EACH_MEMBER(member, set) \
    for (u32 member = threadIdx.x; member < launch.members; member += blockDim.x) if ((set) >> member & 1)

// A flag publishes the block's earlier writes to other GPUs or the host. That needs less than `__threadfence_system`, which is slower.
#ifdef __CUDACC__
INLINE void release() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
INLINE void acquire(volatile u64 &flag) { asm volatile("{ .reg .u64 value; ld.acquire.sys.u64 value, [%0]; }" ::"l"(&flag) : "memory"); }
#else
INLINE void release() { __threadfence_system(); }
INLINE void acquire(volatile u64 &) { __threadfence_system(); }
#endif

INLINE u64 offset_of(const Launch &launch, const Task &task, u32 slice) {
    return (u64(slice) * launch.blocks + blockIdx.x) * task.piece;
}

// The peers that this block meets between a stage and the next.
INLINE u32 peers_after(const Launch &launch, u32 slice, u32 stage) {
    u32 peers = slice == 0 && stage == 0 && blockIdx.x == 0 ? launch.greeted : 0;
#pragma unroll 1
    for (u32 index = 0; index < launch.task_count; index++) {
        const Task &task = launch.tasks[index];
        if (offset_of(launch, task, slice) >= task.bytes) continue;
        if (task.stage == stage) peers |= task.targets;
        if (task.stage == stage + 1) peers |= task.sources;
    }
    return peers & ~(1u << launch.me);
}

INLINE u64 region_of(const Launch &launch, u32 receiver, u32 sender, u32 turn) {
    const u32 slot = (turn & 1) * (launch.members - 1) + sender - (sender > receiver);
    return u64(launch.windows[receiver]) + DATA_OFFSET + (u64(slot) * launch.blocks + blockIdx.x) * launch.region;
}

// Few blocks run, so each thread keeps several loads in flight. Says where it has stopped.
INLINE u64 copy_unrolled(const Pass &pass) {
    typedef Pack<u32, 4> P;
    constexpr int N = 4;
    const u64 stride = pass.threads * sizeof(P);
    u64 start = 0;
#pragma unroll 1
    for (; pass.alignment == 16 && start + N * stride <= pass.bytes; start += N * stride) {
        const u64 at = start + pass.thread * sizeof(P);
        P packs[N];
        LANES packs[i] = place<P>(pass, 0, at + i * stride);
        LANES store(pass, at + i * stride, packs[i]);
    }
    return start;
}

template <class E> INLINE void run_task(const Launch &launch, const Task &task, u64 offset, const u32 *turns) {
    __shared__ u64 pointers[2 * MAX_MEMBERS];
    const u32 inputs = __popc(task.sources), me = launch.me;
    FOR_EACH_MEMBER(source, task.sources) {
        const u64 address = source == me ? task.input + offset : region_of(launch, me, source, turns[source]);
        pointers[__popc(task.sources & ((1u << source) - 1))] = address;
    }
    FOR_EACH_MEMBER(target, task.targets) {
        const u64 address = target == me ? task.output + offset : region_of(launch, target, me, turns[target] + 1);
        pointers[inputs + __popc(task.targets & ((1u << target) - 1))] = address;
    }
    __syncthreads();
    const u32 low_bits = u32(task.input | task.output) | 16;
    const u64 bytes = task.bytes - offset < task.piece ? task.bytes - offset : task.piece;
    const Pass pass = {pointers, bytes, threadIdx.x, blockDim.x, inputs, u32(__popc(task.targets)), low_bits & -low_bits};
    if (inputs == 1) copy_from(pass, copy_unrolled(pass));
    else fold<E>(launch.arithmetic, pass);
    __syncthreads();
}

INLINE bool fail(const Launch &launch, u32 fault) {
    if (fault != NO_FAULT) {
        launch.status->faulty_call = launch.label;
        __threadfence_system();
        launch.status->fault = fault;
        __threadfence_system();
    }
    launch.windows[launch.me]->has_failed = 1;
    return true;
}

INLINE void raise_flags(const Launch &launch, u32 peers, u32 *turns) {
    FOR_EACH_MEMBER(peer, peers) {
        const u32 turn = ++turns[peer];
        release();
        launch.windows[peer]->flags[blockIdx.x][turn & 1][launch.me] = u64(turn + FIRST_COUNT) << 32 | launch.checks_sent[peer];
    }
}

// Says whether the call has failed.
INLINE bool await_flag(const Launch &launch, u32 peer, u32 turn) {
    Window &own = *launch.windows[launch.me];
    u64 flag;
    bool is_slow = false;
    for (u32 spins = 1; u32((flag = own.flags[blockIdx.x][turn & 1][peer]) >> 32) != turn + FIRST_COUNT; spins++) {
        if (spins % SPINS_BETWEEN_LOOKS != 0) continue;
        if (own.has_failed || launch.status->abort) return fail(launch, NO_FAULT);
        launch.status->awaited[peer] = launch.label;
        is_slow = true;
        __nanosleep(200);
    }
    if (is_slow) launch.status->awaited[peer] = 0, launch.status->has_moved = 1;
    acquire(own.flags[blockIdx.x][turn & 1][peer]);
    return u32(flag) != launch.checks_expected[peer] && fail(launch, MISMATCH + peer);
}

// A peer may have signalled twice, so the word is set again if it has. A word that is set too early only costs a spin.
INLINE void pass_signals(const Launch &launch) {
    Window &own = *launch.windows[launch.me];
    FOR_EACH_MEMBER(peer, launch.waited_for) {
        launch.signals[launch.me][peer].is_ready = 0;
        __threadfence_system();
        if (int(own.signals_received[peer] - ++own.signals_taken[peer]) > 0) launch.signals[launch.me][peer].is_ready = 1;
        launch.status->awaited[peer] = 0, launch.status->has_moved = 1;
    }
    FOR_EACH_MEMBER(peer, launch.to_wait_for) {
        launch.status->awaited[peer] = launch.label;
        launch.windows[peer]->signals_received[launch.me] = ++own.signals_sent[peer];
        __threadfence_system();
        launch.signals[peer][launch.me].is_ready = 1;
    }
}

// The block that ends last speaks for the launch.
INLINE void finish(const Launch &launch) {
    Window &own = *launch.windows[launch.me];
    const bool ends_request = launch.is_last && !launch.is_captured;
    if (!launch.signals && !ends_request) return;
    bool is_last_block = false;
    if (threadIdx.x == 0) {
        release();
        is_last_block = gridDim.x == 1 || atomicInc(&own.blocks_done[launch.is_captured], gridDim.x - 1) == gridDim.x - 1;
        if (is_last_block && gridDim.x > 1) release();
    }
    if (!__syncthreads_or(is_last_block)) return;
    if (launch.signals && !own.has_failed) pass_signals(launch);
    if (ends_request && threadIdx.x == 0) launch.status->finished = launch.ticket;
}

template <class E> INLINE void run_steps(const Launch &launch) {
    __shared__ u32 turns[MAX_MEMBERS];
    Window &own = *launch.windows[launch.me];
    bool has_failed = false;
    if (threadIdx.x == blockDim.x - 1) has_failed = own.has_failed | (atomicExch(&own.is_busy[blockIdx.x], 1) && fail(launch, OVERLAP));
    FOR_EACH_MEMBER(member, ~0u) turns[member] = own.turns[blockIdx.x][member];
    has_failed = __syncthreads_or(has_failed);
#pragma unroll 1
    for (u32 step = launch.first_step; step < launch.end_step && !has_failed; step++) {
        const u32 slice = step / launch.stages, stage = step % launch.stages;
        if (stage > 0) {
            const u32 peers = peers_after(launch, slice, stage - 1);
            FOR_EACH_MEMBER(peer, peers) has_failed |= await_flag(launch, peer, turns[peer]);
            if (__syncthreads_or(has_failed)) break;
        }
#pragma unroll 1
        for (u32 index = 0; index < launch.task_count; index++) {
            const Task &task = launch.tasks[index];
            const u64 offset = offset_of(launch, task, slice);
            if (task.stage == stage && offset < task.bytes) run_task<E>(launch, task, offset, turns);
        }
        if (stage + 1 < launch.stages) raise_flags(launch, peers_after(launch, slice, stage), turns);
    }
    FOR_EACH_MEMBER(member, ~0u) own.turns[blockIdx.x][member] = turns[member];
    if (threadIdx.x == 0) own.is_busy[blockIdx.x] = 0;
    finish(launch);
}

#define WINDOW_KERNEL(name, E) \
    extern "C" __global__ void __launch_bounds__(MAX_THREADS) window_##name(const __grid_constant__ Launch launch) { run_steps<E>(launch); }

WINDOW_KERNEL(bytes, Integer<u32>)
FOR_EACH_ELEMENT(WINDOW_KERNEL)
