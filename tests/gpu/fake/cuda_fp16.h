// What the kernels need from CUDA, so that a host compiler builds them. A block is one thread, and blocks run in turn.
#pragma once
#include <atomic>
#include <bit>
#include <cmath>
#include <unistd.h>

#define __device__
#define __global__ __attribute__((visibility("hidden")))
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static thread_local

using std::signbit;

static const struct { unsigned x; } blockDim{1}, threadIdx{0};
static thread_local struct { unsigned x, y; } gridDim{1, 1}, blockIdx;

#define __syncthreads()
#define __syncthreads_or bool
#define __threadfence_system() std::atomic_thread_fence(std::memory_order_seq_cst)
#define __nanosleep(nanos) usleep(20)
#define __popc __builtin_popcount

inline unsigned atomicExch(unsigned *word, unsigned value) { return std::atomic_ref(*word).exchange(value); }
inline unsigned atomicInc(unsigned *word, unsigned last) {
    unsigned old = *word;
    while (!std::atomic_ref(*word).compare_exchange_weak(old, old >= last ? 0 : old + 1)) {}
    return old;
}

#define __half2float float
#define __float2half_rn _Float16
#define __ushort_as_half std::bit_cast<_Float16>
#define __half_as_ushort std::bit_cast<unsigned short>
#define __uint_as_float std::bit_cast<float>
#define __float_as_uint std::bit_cast<unsigned>
#define __longlong_as_double std::bit_cast<double>
#define __double_as_longlong std::bit_cast<unsigned long long>
