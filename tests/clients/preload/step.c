#include "step.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define INIT(name) MPI_##name##_init
#else
#include <mpi-ext.h>
#define INIT(name) MPIX_##name##_init
#endif

/* A block has a multiple of this many leaves, so that ranks can choose different datatypes for it. */
enum { UNIT = 12 };

/* The map x -> factor * x + offset, with a gap. */
typedef struct { unsigned factor, gap, offset; } Affine;

static MPI_Datatype affine, mixed_leaf;
MPI_Op user_ops[2];

static void compose_maps(void *in, void *in_and_out, int *count, MPI_Datatype *datatype) {
    (void)datatype;
    Affine *left = in, *right = in_and_out;
    for (int i = 0; i < *count; i++) {
        right[i].offset += right[i].factor * left[i].offset;
        right[i].factor *= left[i].factor;
    }
}

static void add_ints(void *in, void *in_and_out, int *count, MPI_Datatype *datatype) {
    for (int i = 0; i < *count && *datatype == MPI_INT; i++) ((int *)in_and_out)[i] += ((int *)in)[i];
}

void define_user_ops(void) {
    MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &affine);
    MPI_Type_commit(&affine);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE}, &mixed_leaf);
    MPI_Op_create(compose_maps, 0, &user_ops[0]);
    MPI_Op_create(add_ints, 1, &user_ops[1]);
}

#define PAIR(type) struct { type value; int index; }
/* The datatype, the op, and an element. The values are small, so that no order of the terms rounds. */
#define REDUCTIONS(X)                                          \
    X(MPI_INT, MPI_SUM, int, small)                            \
    X(MPI_DOUBLE, MPI_SUM, double, small)                      \
    X(MPI_FLOAT, MPI_MAX, float, small)                        \
    X(MPI_LONG, MPI_PROD, long, small)                         \
    X(MPI_SHORT, MPI_MIN, short, small)                        \
    X(MPI_BYTE, MPI_BXOR, char, small)                         \
    X(MPI_C_BOOL, MPI_LOR, _Bool, small > 2)                   \
    X(MPI_INT, MPI_LAND, int, small != 0)                      \
    X(MPI_C_DOUBLE_COMPLEX, MPI_SUM, double complex, CMPLX(small, index)) \
    X(MPI_DOUBLE_INT, MPI_MAXLOC, PAIR(double), small, index)  \
    X(MPI_SHORT_INT, MPI_MINLOC, PAIR(short), small, index)    \
    X(MPI_2INT, MPI_MINLOC, PAIR(int), small, index)           \
    X(MPI_INT, user_ops[1], int, small)                        \
    X(affine, user_ops[0], Affine, 2 * small + 1, 0, index)

static int block_units(Random *common) {
    int limits[] = {2, 4, 4, 40, 400, 4000};
    return below(common, limits[below(common, 6)]);
}

static void allocate(Side *side, MPI_Aint bytes) { side->memory = malloc((side->bytes = bytes) + 1); }

static void plan_reduction(Step *step, Random *common) {
#define CHOICE(datatype, op, ...) {datatype, op},
    struct { MPI_Datatype datatype; MPI_Op op; } choices[] = {REDUCTIONS(CHOICE)};
    step->reduction = below(common, sizeof choices / sizeof *choices);
    step->op = choices[step->reduction].op;
    MPI_Datatype datatype = step->send.datatypes[0] = choices[step->reduction].datatype;
    int count = UNIT * block_units(common) + below(common, 3), total = 0;
    for (int rank = 0; rank < step->ranks; rank++)
        total += step->send.counts[rank] = step->collective == REDUCE_SCATTER ? block_units(common) : count;
    int scatters = step->collective == REDUCE_SCATTER || step->collective == REDUCE_SCATTER_BLOCK;
    allocate(&step->send, (scatters ? total : count) * extent_of(datatype));
    allocate(&step->receive, step->send.bytes);
}

/* Blocks with displacements lie in reverse order, and have gaps between them. */
static void plan_side(Side *side, Step *step, Random *own, MPI_Datatype leaf, const int *units, int has_displacements) {
    int is_typed = step->collective == ALLTOALLW, is_plain = leaf != mixed_leaf && !below(own, 3), leaves[MAX_RANKS];
    for (int rank = 0; rank < step->ranks; rank++) {
        int is_new = !is_plain && (is_typed || !rank);
        leaves[rank] = is_new ? divisor_of(own, UNIT) : rank ? leaves[0] : 1;
        side->datatypes[rank] = is_new ? random_datatype(own, leaf, leaves[rank]) : rank ? side->datatypes[0] : leaf;
        side->own_datatypes += is_new;
    }
    MPI_Aint end = 0;
    for (int rank = step->ranks - 1; rank >= 0; rank--) {
        MPI_Aint extent = extent_of(side->datatypes[rank]);
        side->counts[rank] = units[rank] * UNIT / leaves[rank];
        side->displacements[rank] = is_typed ? end : end / extent;
        end += (side->counts[rank] + has_displacements * below(own, 2)) * extent;
        if (is_typed) end = (end + 7) / 8 * 8;
    }
    allocate(side, end);
}

static void plan_movement(Step *step, Random *common, Random *own) {
    Collective collective = step->collective;
    MPI_Datatype leaf = (MPI_Datatype[]){MPI_CHAR, MPI_INT, MPI_DOUBLE, mixed_leaf}[below(common, 4)];
    int is_exchange = collective == ALLTOALLV || collective == ALLTOALLW;
    int is_gather = collective == GATHERV || collective == ALLGATHERV, is_scatter = collective == SCATTERV;
    int equal = block_units(common), units[MAX_RANKS][MAX_RANKS], sent[MAX_RANKS], received[MAX_RANKS];
    for (int from = 0; from < step->ranks; from++)
        for (int to = 0; to < step->ranks; to++)
            units[from][to] = step->is_in_place && to < from ? units[to][from] : block_units(common);
    for (int peer = 0, me = step->rank; peer < step->ranks; peer++) {
        sent[peer] = is_exchange ? units[me][peer] : is_gather ? units[0][me] : is_scatter ? units[0][peer] : equal;
        received[peer] = is_exchange ? units[peer][me] : is_gather ? units[0][peer] : is_scatter ? units[0][me] : equal;
    }
    plan_side(&step->send, step, own, leaf, sent, is_exchange || is_scatter);
    plan_side(&step->receive, step, own, leaf, received, is_exchange || is_gather);
}

Step plan_step(MPI_Comm comm, Random *common, Random *own) {
    Step step = {.comm = comm};
    MPI_Comm_rank(comm, &step.rank);
    MPI_Comm_size(comm, &step.ranks);
    step.collective = below(common, COLLECTIVES);
    step.mode = below(common, MODES);
    step.root = below(common, step.ranks);
    step.is_in_place = !below(common, 3);
    step.has_large_counts = below(own, 2);
    if (step.collective >= ALLREDUCE) plan_reduction(&step, common);
    else plan_movement(&step, common, own);
    return step;
}

static void fill_side(Step *step, Side *side, Random *own) {
    for (MPI_Aint i = 0, salt = below(own, 251); i < side->bytes; i++) side->memory[i] = (i + salt) % 251;
    int choice = 0;
#define FILL(datatype, op, type, ...)                                          \
    if (step->collective >= ALLREDUCE && choice++ == step->reduction) {        \
        typedef type Element;                                                  \
        for (size_t i = 0; i < side->bytes / sizeof(Element); i++) {           \
            int small = below(own, 6) - 2, index = below(own, 9) - 3;          \
            ((Element *)side->memory)[i] = (Element){__VA_ARGS__};             \
            (void)index;                                                       \
        }                                                                      \
    }
    REDUCTIONS(FILL)
}

void fill_buffers(Step *step, Random *own) {
    fill_side(step, &step->send, own);
    fill_side(step, &step->receive, own);
}

#define CALL_AS(blocking, non_blocking, persistent, ...)                              \
    (step->mode == BLOCKING       ? blocking(__VA_ARGS__)                             \
     : step->mode == NON_BLOCKING ? non_blocking(__VA_ARGS__, request)                \
                                  : persistent(__VA_ARGS__, MPI_INFO_NULL, request))

/* `sc`, `sd`, `rc` and `rd` are the counts and displacements of the two sides. */
#define CALL_WITH(CALL, sc, sd, rc, rd)                                                                       \
    switch (step->collective) {                                                                               \
    case BCAST: CALL(Bcast, Ibcast, out, *rc, *rt, root); break;                                              \
    case GATHER: CALL(Gather, Igather, in_at_root, *sc, *st, out, *rc, *rt, root); break;                     \
    case GATHERV: CALL(Gatherv, Igatherv, in_at_root, *sc, *st, out, rc, rd, *rt, root); break;               \
    case SCATTER: CALL(Scatter, Iscatter, send->memory, *sc, *st, out_at_root, *rc, *rt, root); break;        \
    case SCATTERV: CALL(Scatterv, Iscatterv, send->memory, sc, sd, *st, out_at_root, *rc, *rt, root); break;  \
    case ALLGATHER: CALL(Allgather, Iallgather, in, *sc, *st, out, *rc, *rt); break;                          \
    case ALLGATHERV: CALL(Allgatherv, Iallgatherv, in, *sc, *st, out, rc, rd, *rt); break;                    \
    case ALLTOALL: CALL(Alltoall, Ialltoall, in, *sc, *st, out, *rc, *rt); break;                             \
    case ALLTOALLV: CALL(Alltoallv, Ialltoallv, in, sc, sd, *st, out, rc, rd, *rt); break;                    \
    case ALLTOALLW: CALL(Alltoallw, Ialltoallw, in, sc, sd, st, out, rc, rd, rt); break;                      \
    case ALLREDUCE: CALL(Allreduce, Iallreduce, in, out, *sc, *st, op); break;                                \
    case REDUCE: CALL(Reduce, Ireduce, in_at_root, is_root ? out : NULL, *sc, *st, op, root); break;          \
    case REDUCE_SCATTER: CALL(Reduce_scatter, Ireduce_scatter, in, out, sc, *st, op); break;                  \
    case REDUCE_SCATTER_BLOCK: CALL(Reduce_scatter_block, Ireduce_scatter_block, in, out, *sc, *st, op); break; \
    case SCAN: CALL(Scan, Iscan, in, out, *sc, *st, op); break;                                               \
    case EXSCAN: CALL(Exscan, Iexscan, in, out, *sc, *st, op); break;                                         \
    default: CALL_AS(MPI_Barrier, MPI_Ibarrier, INIT(Barrier), step->comm);                                   \
    }

void call(Step *step, MPI_Request *request) {
    Side *send = &step->send, *receive = &step->receive;
    MPI_Datatype *st = send->datatypes, *rt = receive->datatypes;
    MPI_Op op = step->op;
    int root = step->root, is_root = step->rank == root;
    void *in = step->is_in_place ? MPI_IN_PLACE : send->memory, *out = receive->memory;
    void *in_at_root = is_root ? in : send->memory, *out_at_root = is_root && step->is_in_place ? MPI_IN_PLACE : out;
#if MPI_VERSION >= 4
    static _Thread_local MPI_Count counts[2][MAX_RANKS];
    static _Thread_local MPI_Aint displacements[2][MAX_RANKS];
    for (int rank = 0; rank < step->ranks; rank++) {
        counts[0][rank] = send->counts[rank], displacements[0][rank] = send->displacements[rank];
        counts[1][rank] = receive->counts[rank], displacements[1][rank] = receive->displacements[rank];
    }
#define LARGE(name, iname, ...) CALL_AS(MPI_##name##_c, MPI_##iname##_c, MPI_##name##_init_c, __VA_ARGS__, step->comm)
    if (step->has_large_counts) {
        CALL_WITH(LARGE, counts[0], displacements[0], counts[1], displacements[1]);
        return;
    }
#endif
#define PLAIN(name, iname, ...) CALL_AS(MPI_##name, MPI_##iname, INIT(name), __VA_ARGS__, step->comm)
    CALL_WITH(PLAIN, send->counts, send->displacements, receive->counts, receive->displacements);
}

static uint64_t hash(uint64_t sum, const char *bytes, MPI_Aint len) {
    for (MPI_Aint i = 0; i < len; i++) sum = sum * 1099511628211u + (unsigned char)bytes[i];
    return sum;
}

uint64_t digest(Step *step) {
    if (step->collective < ALLREDUCE) return hash(hash(0, step->send.memory, step->send.bytes), step->receive.memory, step->receive.bytes);
    if (step->collective == EXSCAN && !step->rank) return 0;
    /* An MPI may write the padding of a pair. */
    char *packed = malloc(step->receive.bytes + 1);
    int len = 0;
    MPI_Pack(step->receive.memory, step->send.counts[step->rank], step->send.datatypes[0], packed, step->receive.bytes + 1, &len, step->comm);
    uint64_t sum = hash(0, packed, len);
    free(packed);
    return sum;
}

void free_step(Step *step) {
    Side *sides[] = {&step->send, &step->receive};
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < sides[side]->own_datatypes; i++) MPI_Type_free(&sides[side]->datatypes[i]);
        free(sides[side]->memory);
    }
}
