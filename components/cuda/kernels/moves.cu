// The device's one job: fold some inputs and write the result to some outputs, in a single pass.
// After a change, run ./rebuild. src/launch.rs mirrors the structs.
#include <cuda_fp16.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

enum Op : u32 { SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR };

// The inputs start at pointers[first], and the outputs follow them. All are multiples of `alignment`.
struct Move {
    u64 bytes;
    u16 first, inputs, outputs, alignment;
};

struct Batch {
    Op op;
    u32 is_signed;
    u64 divisor;
    Move moves[32];
    u64 pointers[128];
};

template <class T, int N> struct alignas(sizeof(T) * N) Pack {
    T lane[N];
};

#define INLINE static __device__ __forceinline__
#define LANES _Pragma("unroll") for (int i = 0; i < N; i++)
#define COMBINE(op, result) case op: LANES { const Wide a = left[i], b = right[i]; left[i] = result; } break

template <class T> struct Integer {
    typedef T Stored;
    typedef decltype(T() + 0u) Wide;
    INLINE Wide widen(T value) { return value; }
    INLINE T narrow(Wide value, u64) { return T(value); }

    // Flipping the sign bit lets one unsigned comparison order both kinds.
    template <int N> INLINE void combine(const Batch &batch, Wide *left, const Wide *right) {
        const Wide sign = Wide(batch.is_signed) << (8 * sizeof(T) - 1);
        switch (batch.op) {
            COMBINE(SUM, a + b);
            COMBINE(PROD, a * b);
            COMBINE(MAX, (a ^ sign) > (b ^ sign) ? a : b);
            COMBINE(MIN, (a ^ sign) < (b ^ sign) ? a : b);
            COMBINE(LAND, a && b);
            COMBINE(LOR, a || b);
            COMBINE(LXOR, !a != !b);
            COMBINE(BAND, a & b);
            COMBINE(BOR, a | b);
            COMBINE(BXOR, a ^ b);
        }
    }
};

// As on the host: a NaN wins, -0 is below +0, and every NaN comes out as the positive quiet one.
template <class R> struct Real {
    typedef R Wide;
    INLINE R lesser(R a, R b) { return a != a || a < b || (a == b && signbit(a)) ? a : b; }
    INLINE R divide(R value, u64 divisor) { return divisor > 1 ? value / R(divisor) : value; }

    template <int N> INLINE void combine(const Batch &batch, R *left, const R *right) {
        switch (batch.op) {
            COMBINE(SUM, a + b);
            COMBINE(PROD, a * b);
            COMBINE(MAX, -lesser(-a, -b));
            default: COMBINE(MIN, lesser(a, b));
        }
    }
};

struct Float64 : Real<double> {
    typedef u64 Stored;
    INLINE double widen(u64 bits) { return __longlong_as_double(bits); }
    INLINE u64 narrow(double value, u64 divisor) {
        return value != value ? 0x7ff8000000000000 : __double_as_longlong(divide(value, divisor));
    }
};

struct Float32 : Real<float> {
    typedef u32 Stored;
    INLINE float widen(u32 bits) { return __uint_as_float(bits); }
    INLINE u32 narrow(float value, u64 divisor) {
        return value != value ? 0x7fc00000 : __float_as_uint(divide(value, divisor));
    }
};

struct Float16 : Real<float> {
    typedef u16 Stored;
    INLINE float widen(u16 bits) { return __half2float(__ushort_as_half(bits)); }
    INLINE u16 narrow(float value, u64 divisor) {
        return value != value ? 0x7e00 : __half_as_ushort(__float2half_rn(divide(value, divisor)));
    }
};

struct Bfloat16 : Real<float> {
    typedef u16 Stored;
    INLINE float widen(u16 bits) { return __uint_as_float(u32(bits) << 16); }
    INLINE u16 narrow(float value, u64 divisor) {
        const u32 bits = Float32::narrow(value, divisor);
        return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

// Runs `body` on this thread's share of the whole packs from byte `start` on, and says where they end.
template <class P, class Body> INLINE u64 for_each(u64 start, u64 bytes, Body body) {
    const u64 end = bytes - (bytes - start) % sizeof(P), step = u64(gridDim.x) * blockDim.x * sizeof(P);
#pragma unroll 1
    for (u64 at = start + (u64(blockIdx.x) * blockDim.x + threadIdx.x) * sizeof(P); at < end; at += step) body(at);
    return end;
}

template <class P> INLINE P &place(const Batch &batch, u32 pointer, u64 at) {
    return *reinterpret_cast<P *>(batch.pointers[pointer] + at);
}

template <class P> INLINE void store(const Batch &batch, Move move, u64 at, P result) {
#pragma unroll 1
    for (u32 output = 0; output < move.outputs; output++) place<P>(batch, move.first + move.inputs + output, at) = result;
}

// Each input is asked for before the one ahead of it is used, so two loads are always in flight.
template <class E, int N> INLINE u64 fold_packs(const Batch &batch, Move move, u64 start) {
    typedef Pack<typename E::Stored, N> P;
    return for_each<P>(start, move.bytes, [&](u64 at) {
        typename E::Wide sum[N], operand[N];
        P result = place<P>(batch, move.first, at), next = place<P>(batch, move.first + 1, at);
        LANES sum[i] = E::widen(result.lane[i]);
#pragma unroll 1
        for (u32 input = 2; input <= move.inputs; input++) {
            const P current = next;
            if (input < move.inputs) next = place<P>(batch, move.first + input, at);
            LANES operand[i] = E::widen(current.lane[i]);
            E::template combine<N>(batch, sum, operand);
        }
        LANES result.lane[i] = E::narrow(sum[i], batch.divisor);
        store(batch, move, at, result);
    });
}

template <class E> INLINE void fold(const Batch &batch) {
    const Move move = batch.moves[blockIdx.y];
    const u64 done = move.alignment == 16 ? fold_packs<E, 16 / sizeof(typename E::Stored)>(batch, move, 0) : 0;
    fold_packs<E, 1>(batch, move, done);
}

// One input goes to every output. Two are both read before either is written, each to its own output.
template <class P> INLINE u64 copy_packs(const Batch &batch, Move move, u64 start) {
    return for_each<P>(start, move.bytes, [&](u64 at) {
        const P first = place<P>(batch, move.first, at);
        if (move.inputs == 1) return store(batch, move, at, first);
        const P second = place<P>(batch, move.first + 1, at);
        place<P>(batch, move.first + 2, at) = first;
        place<P>(batch, move.first + 3, at) = second;
    });
}

#define KERNEL(name) extern "C" __global__ void name(const __grid_constant__ Batch batch)

KERNEL(copy) {
    const Move move = batch.moves[blockIdx.y];
    u64 done = move.alignment == 16 ? copy_packs<Pack<u32, 4>>(batch, move, 0) : 0;
    if (move.alignment >= 4) done = copy_packs<u32>(batch, move, done);
    copy_packs<u8>(batch, move, done);
}

KERNEL(fold_int8) { fold<Integer<u8>>(batch); }
KERNEL(fold_int16) { fold<Integer<u16>>(batch); }
KERNEL(fold_int32) { fold<Integer<u32>>(batch); }
KERNEL(fold_int64) { fold<Integer<u64>>(batch); }
KERNEL(fold_float16) { fold<Float16>(batch); }
KERNEL(fold_bfloat16) { fold<Bfloat16>(batch); }
KERNEL(fold_float32) { fold<Float32>(batch); }
KERNEL(fold_float64) { fold<Float64>(batch); }
