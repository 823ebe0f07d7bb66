// The device's one job: fold some inputs and write the result to some outputs, in a single pass.
#pragma once
#include <cuda_fp16.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

enum Op : u32 { SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR };

struct Arithmetic {
    Op op;
    u32 is_signed;
    u64 divisor;
};

// One thread's view of a pass that `threads` share. The outputs follow the inputs, and all are multiples of `alignment`.
struct Pass {
    const u64 *pointers;
    u64 bytes, thread, threads;
    u32 inputs, outputs, alignment;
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
    template <int N> INLINE void combine(const Arithmetic &arithmetic, Wide *left, const Wide *right) {
        const Wide sign = Wide(arithmetic.is_signed) << (8 * sizeof(T) - 1);
        switch (arithmetic.op) {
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

    template <int N> INLINE void combine(const Arithmetic &arithmetic, R *left, const R *right) {
        switch (arithmetic.op) {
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
template <class P, class Body> INLINE u64 for_each(const Pass &pass, u64 start, Body body) {
    const u64 end = pass.bytes - (pass.bytes - start) % sizeof(P), step = pass.threads * sizeof(P);
#pragma unroll 1
    for (u64 at = start + pass.thread * sizeof(P); at < end; at += step) body(at);
    return end;
}

template <class P> INLINE P &place(const Pass &pass, u32 pointer, u64 at) {
    return *reinterpret_cast<P *>(pass.pointers[pointer] + at);
}

template <class P> INLINE void store(const Pass &pass, u64 at, P result) {
#pragma unroll 1
    for (u32 output = 0; output < pass.outputs; output++) place<P>(pass, pass.inputs + output, at) = result;
}

// Each input is asked for before the one ahead of it is used, so two loads are always in flight.
template <class E, int N> INLINE u64 fold_packs(const Arithmetic &arithmetic, const Pass &pass, u64 start) {
    typedef Pack<typename E::Stored, N> P;
    return for_each<P>(pass, start, [&](u64 at) {
        typename E::Wide sum[N], operand[N];
        P result = place<P>(pass, 0, at), next = place<P>(pass, 1, at);
        LANES sum[i] = E::widen(result.lane[i]);
#pragma unroll 1
        for (u32 input = 2; input <= pass.inputs; input++) {
            const P current = next;
            if (input < pass.inputs) next = place<P>(pass, input, at);
            LANES operand[i] = E::widen(current.lane[i]);
            E::template combine<N>(arithmetic, sum, operand);
        }
        LANES result.lane[i] = E::narrow(sum[i], arithmetic.divisor);
        store(pass, at, result);
    });
}

template <class E> INLINE void fold(const Arithmetic &arithmetic, const Pass &pass) {
    const u64 done = pass.alignment == 16 ? fold_packs<E, 16 / sizeof(typename E::Stored)>(arithmetic, pass, 0) : 0;
    fold_packs<E, 1>(arithmetic, pass, done);
}

// One input goes to every output. Two are both read before either is written, each to its own output.
template <class P> INLINE u64 copy_packs(const Pass &pass, u64 start) {
    return for_each<P>(pass, start, [&](u64 at) {
        const P first = place<P>(pass, 0, at);
        if (pass.inputs == 1) return store(pass, at, first);
        const P second = place<P>(pass, 1, at);
        place<P>(pass, 2, at) = first;
        place<P>(pass, 3, at) = second;
    });
}

INLINE void copy_from(const Pass &pass, u64 start) {
    if (pass.alignment == 16) start = copy_packs<Pack<u32, 4>>(pass, start);
    if (pass.alignment >= 4) start = copy_packs<u32>(pass, start);
    copy_packs<u8>(pass, start);
}

// The element types, in the order of `Kernel` in src/kernel.rs.
#define FOR_EACH_ELEMENT(X) \
    X(int8, Integer<u8>) X(int16, Integer<u16>) X(int32, Integer<u32>) X(int64, Integer<u64>) \
    X(float16, Float16) X(bfloat16, Bfloat16) X(float32, Float32) X(float64, Float64)
