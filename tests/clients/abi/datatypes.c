/* Every predefined datatype with every op. */
#include <complex.h>

#include "session.h"

typedef long double complex number;
enum family { INTEGER, REAL, COMPLEX };

#define CODEC(name, type)                                                            \
    static void put_##name(void *data, int i, number value) { ((type *)data)[i] = value; } \
    static number get_##name(const void *data, int i) { return ((const type *)data)[i]; }
CODEC(INT8, int8_t) CODEC(INT16, int16_t) CODEC(INT32, int32_t) CODEC(INT64, int64_t) CODEC(INT128, __int128)
CODEC(UINT8, uint8_t) CODEC(UINT16, uint16_t) CODEC(UINT32, uint32_t) CODEC(UINT64, uint64_t) CODEC(UINT128, unsigned __int128)
CODEC(FLOAT16, _Float16) CODEC(FLOAT32, float) CODEC(FLOAT64, double) CODEC(FLOAT128, long double)
CODEC(FLOAT32_COMPLEX, float complex) CODEC(FLOAT64_COMPLEX, double complex) CODEC(FLOAT128_COMPLEX, number)

union float_bits { float value; uint32_t bits; };
static void put_BFLOAT16(void *data, int i, number value) { ((uint16_t *)data)[i] = (union float_bits){value}.bits >> 16; }
static number get_BFLOAT16(const void *data, int i) {
    return (union float_bits){.bits = (uint32_t)((const uint16_t *)data)[i] << 16}.value;
}

#define TYPE(name, family) {#name, UCC_DT_##name, family, put_##name, get_##name}
static const struct type {
    const char *name;
    ucc_datatype_t id;
    enum family family;
    void (*put)(void *, int, number);
    number (*get)(const void *, int);
} TYPES[] = {
    TYPE(INT8, INTEGER), TYPE(INT16, INTEGER), TYPE(INT32, INTEGER), TYPE(INT64, INTEGER), TYPE(INT128, INTEGER),
    TYPE(UINT8, INTEGER), TYPE(UINT16, INTEGER), TYPE(UINT32, INTEGER), TYPE(UINT64, INTEGER), TYPE(UINT128, INTEGER),
    TYPE(FLOAT16, REAL), TYPE(BFLOAT16, REAL), TYPE(FLOAT32, REAL), TYPE(FLOAT64, REAL), TYPE(FLOAT128, REAL),
    TYPE(FLOAT32_COMPLEX, COMPLEX), TYPE(FLOAT64_COMPLEX, COMPLEX), TYPE(FLOAT128_COMPLEX, COMPLEX),
};
_Static_assert(LENGTH(TYPES) == UCC_DT_PREDEFINED_LAST, "a datatype is missing");

static bool is_defined(enum family family, ucc_reduction_op_t op) {
    switch (op) {
    case UCC_OP_SUM: case UCC_OP_PROD: return true;
    case UCC_OP_MAX: case UCC_OP_MIN: return family != COMPLEX;
    case UCC_OP_AVG: return family != INTEGER;
    case UCC_OP_MAXLOC: case UCC_OP_MINLOC: return false;
    default: return family == INTEGER;
    }
}

static number combine(ucc_reduction_op_t op, number a, number b) {
    int x = creall(a), y = creall(b);
    switch (op) {
    case UCC_OP_PROD: return a * b;
    case UCC_OP_MAX: return x > y ? x : y;
    case UCC_OP_MIN: return x < y ? x : y;
    case UCC_OP_LAND: return x && y;
    case UCC_OP_LOR: return x || y;
    case UCC_OP_LXOR: return !x != !y;
    case UCC_OP_BAND: return x & y;
    case UCC_OP_BOR: return x | y;
    case UCC_OP_BXOR: return x ^ y;
    default: return a + b;
    }
}

/* On 4 ranks this gives every mix of 0 to 3, and every result is exact in every type. */
static number input(const struct type *type, int from, int i) { return (i >> 2 * from & 3) + (type->family == COMPLEX ? from * I : 0); }

static void try_pair(const struct type *type, ucc_reduction_op_t op) {
    enum { COUNT = 259 };
    static number src[COUNT], dst[COUNT];
    ucc_coll_req_h request;
    ucc_coll_args_t args = allreduce_args(src, dst, COUNT, type->id, op);
    if (!is_defined(type->family, op)) {
        if (ucc_collective_init(&args, &request, world.handle) >= 0) FAIL("%s with op %d was accepted", type->name, op);
        return;
    }
    GARBAGE(dst);
    for (int i = 0; i < COUNT; i++) type->put(src, i, input(type, rank, i));
    run(world, args);
    for (int i = 0; i < COUNT; i++) {
        number expected = input(type, 0, i);
        for (int from = 1; from < ranks; from++) expected = combine(op, expected, input(type, from, i));
        if (op == UCC_OP_AVG) expected /= ranks;
        if (type->get(dst, i) != expected)
            FAIL("%s with op %d: element %d is %Lg, not %Lg", type->name, op, i, creall(type->get(dst, i)), creall(expected));
    }
}

CASE(each_op_is_right_or_refused_on_each_datatype, 4) {
    start();
    for (int i = 0; i < LENGTH(TYPES); i++)
        for (ucc_reduction_op_t op = 0; op < UCC_OP_LAST; op++) try_pair(&TYPES[i], op);
    stop();
}

CASE(float128_has_the_precision_of_long_double, 2) {
    long double mine = rank ? 0x1p-62L : 1, total = 0;
    start();
    run(world, allreduce_args(&mine, &total, 1, UCC_DT_FLOAT128, UCC_OP_SUM));
    CHECK(total == 1 + 0x1p-62L);
    stop();
}

CASE(one_call_served_and_one_declined, 2) {
    float mine = 1, total = 0;
    ucc_coll_req_h request;
    ucc_coll_args_t args = allreduce_args(&mine, &total, 1, UCC_DT_FLOAT32, UCC_OP_BAND);
    start();
    EQUAL(ucc_collective_init(&args, &request, world.handle), UCC_ERR_NOT_SUPPORTED);
    run(world, allreduce_args(&mine, &total, 1, UCC_DT_FLOAT32, UCC_OP_SUM));
    CHECK(total == ranks);
    stop();
}
