// What the kernels need from CUDA, so that a host compiler builds them. A launch is one thread for each move.
#pragma once
#include <bit>
#include <cmath>

#define __device__
#define __global__ __attribute__((visibility("hidden")))
#define __forceinline__ inline
#define __grid_constant__

using std::signbit;

static const struct { unsigned x; } gridDim{1}, blockDim{1}, threadIdx{0};
static struct { unsigned x, y; } blockIdx;

#define __half2float float
#define __float2half_rn _Float16
#define __ushort_as_half std::bit_cast<_Float16>
#define __half_as_ushort std::bit_cast<unsigned short>
#define __uint_as_float std::bit_cast<float>
#define __float_as_uint std::bit_cast<unsigned>
#define __longlong_as_double std::bit_cast<double>
#define __double_as_longlong std::bit_cast<unsigned long long>
