/* Datatypes and reductions of the caller's. */
#include "call.h"

/* Twelve bytes, so that no power-of-two fragment holds a whole number of them. */
struct stats { int32_t least, sum, most; };
static char reduce_context;

static ucc_status_t merge_stats(const ucc_reduce_cb_params_t *params) {
    CHECK(params->cb_ctx == &reduce_context);
    for (size_t i = 0; i < params->count; i++) {
        struct stats merged = ((struct stats *)params->src1)[i];
        for (size_t vector = 0; vector < params->n_vectors; vector++) {
            struct stats next = ((struct stats *)((char *)params->src2 + vector * params->stride))[i];
            if (next.least < merged.least) merged.least = next.least;
            if (next.most > merged.most) merged.most = next.most;
            merged.sum += next.sum;
        }
        ((struct stats *)params->dst)[i] = merged;
    }
    return UCC_OK;
}

static ucc_datatype_t contiguous(size_t bytes, bool reducible) {
    ucc_datatype_t datatype;
    ucc_generic_dt_ops_t ops = {.mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS, .flags = UCC_GENERIC_DT_OPS_FLAG_CONTIG, .contig_size = bytes};
    if (reducible) ops.flags |= UCC_GENERIC_DT_OPS_FLAG_REDUCE, ops.reduce.cb = merge_stats, ops.reduce.cb_ctx = &reduce_context;
    OK(ucc_dt_create_generic(&ops, NULL, &datatype));
    EQUAL(datatype & UCC_DATATYPE_CLASS_MASK, UCC_DATATYPE_GENERIC);
    return datatype;
}

static void churn_heap(void) {
    void *volatile blocks[512];
    for (int i = 0; i < LENGTH(blocks); i++) blocks[i] = memset(malloc(8 + i), 0xa5, 8 + i);
    for (int i = 0; i < LENGTH(blocks); i++) free(blocks[i]);
}

static void reduce_stats(int count, bool destroy_early) {
    struct stats *src = guarded(count * sizeof *src), *dst = guarded(count * sizeof *dst);
    ucc_datatype_t datatype = contiguous(sizeof *src, true);
    ucc_coll_args_t args = allreduce_args(src, dst, count, datatype, UCC_OP_SUM);
    ucc_coll_req_h request;
    for (int i = 0; i < count; i++) src[i] = (struct stats){rank + i, rank + i, rank + i};
    OK(ucc_collective_init(&args, &request, world.handle));
    OK(ucc_collective_post(request));
    if (destroy_early) ucc_dt_destroy(datatype), churn_heap();
    OK(wait_for(world, request));
    OK(ucc_collective_finalize(request));
    if (!destroy_early) ucc_dt_destroy(datatype);
    for (int i = 0; i < count; i++) {
        EQUAL(dst[i].least, i);
        EQUAL(dst[i].sum, ranks * (ranks - 1) / 2 + ranks * i);
        EQUAL(dst[i].most, ranks - 1 + i);
    }
}

CASE(a_user_reduction_is_applied, 5) { start(), reduce_stats(1, false), reduce_stats(100003, false), stop(); }
CASE(a_datatype_may_be_destroyed_while_in_use, 3) { start(), reduce_stats(1, true), reduce_stats(100003, true), stop(); }

CASE(a_datatype_without_a_reduction_cannot_be_reduced, 2) {
    struct stats src = {0}, dst;
    ucc_coll_req_h request;
    start();
    ucc_coll_args_t args = allreduce_args(&src, &dst, 1, contiguous(sizeof src, false), UCC_OP_SUM);
    CHECK(ucc_collective_init(&args, &request, world.handle) < 0);
    ucc_dt_destroy(args.src.info.datatype);
    stop();
}

CASE(the_root_alone_may_use_a_contiguous_datatype, 4) {
    int32_t all[MAX_RANKS][4], mine[4], ones[MAX_RANKS], offsets[MAX_RANKS];
    start();
    ucc_datatype_t quad = contiguous(sizeof mine, false);
    for (int peer = 0; peer < ranks; peer++) ones[peer] = 1, offsets[peer] = ranks - 1 - peer;
    for (int i = 0; i < 4; i++) mine[i] = 10 * rank + i;

    ucc_coll_args_t gather = coll_args(UCC_COLL_TYPE_GATHERV, 0), scatter = coll_args(UCC_COLL_TYPE_SCATTERV, 0);
    gather.root = scatter.root = 1;
    gather.src.info = scatter.dst.info = host(mine, 4, UCC_DT_INT32);
    if (rank == 1) gather.dst.info_v = scatter.src.info_v = host_v(all, ones, offsets, quad);
    run(world, gather);
    for (int i = 0; rank == 1 && i < 4 * ranks; i++) EQUAL(all[offsets[i / 4]][i % 4], i / 4 * 10 + i % 4);
    GARBAGE(mine);
    run(world, scatter);
    for (int i = 0; i < 4; i++) EQUAL(mine[i], 10 * rank + i);
    ucc_dt_destroy(quad);
    stop();
}

/* A packed type: every other 32-bit integer of the buffer. */

struct cursor { char *buffer; size_t bytes; int *open; };

static size_t spread(size_t packed_offset) { return packed_offset / 4 * 8 + packed_offset % 4; }

static void *start_unpack(void *open, void *buffer, size_t count) {
    struct cursor *cursor = malloc(sizeof *cursor);
    *cursor = (struct cursor){buffer, count * sizeof(int32_t), open};
    ++*cursor->open;
    return cursor;
}

static void *start_pack(void *open, const void *buffer, size_t count) { return start_unpack(open, (void *)buffer, count); }
static size_t packed_size(void *cursor) { return ((struct cursor *)cursor)->bytes; }
static void end_cursor(void *cursor) { --*((struct cursor *)cursor)->open, free(cursor); }

static size_t pack(void *state, size_t offset, void *to, size_t room) {
    struct cursor *cursor = state;
    size_t done = 0;
    for (; done < room && offset + done < cursor->bytes; done++) ((char *)to)[done] = cursor->buffer[spread(offset + done)];
    return done;
}

static ucc_status_t unpack(void *state, size_t offset, const void *from, size_t bytes) {
    struct cursor *cursor = state;
    CHECK(offset + bytes <= cursor->bytes);
    for (size_t i = 0; i < bytes; i++) cursor->buffer[spread(offset + i)] = ((const char *)from)[i];
    return UCC_OK;
}

static void bcast_packed(int count, bool packed) {
    int open = 0, step = packed ? 2 : 1;
    int32_t *data = guarded(count * step * sizeof *data);
    ucc_datatype_t datatype;
    ucc_generic_dt_ops_t ops = {.start_pack = start_pack, .start_unpack = start_unpack, .packed_size = packed_size,
                                .pack = pack, .unpack = unpack, .finish = end_cursor};
    OK(ucc_dt_create_generic(&ops, &open, &datatype));
    for (int i = 0; i < count * step; i++) data[i] = rank == 1 && i % step == 0 ? i / step : -1 - rank;
    run(world, bcast_args(data, count, packed ? datatype : UCC_DT_INT32, 1));
    for (int i = 0; i < count * step; i++) EQUAL(data[i], i % step ? -1 - rank : i / step);
    EQUAL(open, 0);
    ucc_dt_destroy(datatype);
}

CASE(a_packed_datatype_matches_plain_integers, 4) {
    start();
    for (int count = 5; count < 100000; count *= 15001) {
        bcast_packed(count, true);
        bcast_packed(count, rank == 1);
        bcast_packed(count, rank != 1);
    }
    stop();
}
