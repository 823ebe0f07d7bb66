/* What a collective's arguments may hold. */
#include "call.h"

static void run_all(bool in_place) {
    static const int counts[] = {1, 1000, 70001};
    start();
    EACH_COLLECTIVE(type)
        for (int i = 0; i < LENGTH(counts); i++) perform(new_call(world, type, counts[i], (4 + i) % ranks, in_place));
    stop();
}

CASE(ignored_arguments_are_not_read, 6) { run_all(false); }
CASE(ignored_arguments_are_not_read_in_place, 6) { run_all(true); }
CASE(in_place_stays_inside_the_buffer, 3) { run_all(true); }
CASE(team_of_one, 1) { run_all(false); }

CASE(in_place_alltoall_transposes, 4) {
    double data[MAX_RANKS * 3];
    int32_t counts[MAX_RANKS], offsets[MAX_RANKS], end = 0;
    start();
    for (int i = 0; i < LENGTH(data); i++) data[i] = -1;
    for (int peer = ranks; peer--; end++) {
        counts[peer] = (rank + peer) % 3, offsets[peer] = end;
        for (int i = 0; i < counts[peer]; i++) data[end++] = 100 * rank + 10 * peer + i;
    }
    ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_ALLTOALLV, UCC_COLL_ARGS_FLAG_IN_PLACE);
    args.src.info_v.buffer = (void *)1;
    args.dst.info_v = host_v(data, counts, offsets, UCC_DT_FLOAT64);
    run(world, args);
    for (int peer = 0; peer < ranks; peer++) {
        for (int i = 0; i < counts[peer]; i++) CHECK(data[offsets[peer] + i] == 100 * peer + 10 * rank + i);
        CHECK(data[offsets[peer] + counts[peer]] == -1);
    }
    perform(new_call(world, UCC_COLL_TYPE_ALLTOALL, 1000, 0, true));
    stop();
}

/* `widths` holds the two _64BIT flags. Without `masked` they are set but must not count. */
static void allgatherv_with(uint64_t widths, bool masked) {
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLGATHERV, 2, 0, false);
    uint64_t counts[MAX_RANKS], offsets[MAX_RANKS];
    for (int peer = 0; peer < ranks; peer++) counts[peer] = call->counts[peer], offsets[peer] = call->offsets[peer];
    call->args.flags = widths;
    if (!masked) call->args.mask = 0;
    if (masked && widths & UCC_COLL_ARGS_FLAG_COUNT_64BIT) call->args.dst.info_v.counts = counts;
    if (masked && widths & UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT) call->args.dst.info_v.displacements = offsets;
    perform(call);
}

CASE(array_widths_follow_the_flags, 4) {
    enum { C = UCC_COLL_ARGS_FLAG_COUNT_64BIT, D = UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT };
    static const uint64_t widths[] = {0, C, D, C | D};
    start();
    for (int i = 0; i < 4; i++) allgatherv_with(widths[i], true);
    for (int i = 0; i < 4; i++) allgatherv_with(widths[(i + rank) % 4], true);
    allgatherv_with(~0ul, false);
    allgatherv_with(1ul << 20 | 1ul << 47 | UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY, true);
    stop();
}

CASE(arrays_are_copied_at_init, 3) {
    static const ucc_coll_type_t types[] = {UCC_COLL_TYPE_ALLGATHERV, UCC_COLL_TYPE_ALLTOALLV, UCC_COLL_TYPE_GATHERV,
                                            UCC_COLL_TYPE_SCATTERV, UCC_COLL_TYPE_REDUCE_SCATTERV};
    start();
    for (int i = 0; i < LENGTH(types); i++) {
        struct call *call = new_call(world, types[i], 100, 1, false);
        call->args.flags |= UCC_COLL_ARGS_FLAG_PERSISTENT;
        OK(ucc_collective_init(&call->args, &call->request, world.handle));
        struct call intact = *call;
        GARBAGE(call->counts), GARBAGE(call->offsets), GARBAGE(call->args);
        for (int round = 0; round < 3; round++) {
            fill(&intact, round);
            OK(ucc_collective_post(call->request));
            OK(wait_for(world, call->request));
            verify(&intact);
        }
        OK(ucc_collective_finalize(call->request));
        free_call(call);
    }
    stop();
}

CASE(src_may_equal_dst_without_in_place, 3) {
    static int32_t data[100000];
    start();
    for (int count = 1; count <= LENGTH(data); count *= 10) {
        for (int i = 0; i < count; i++) data[i] = rank + i;
        run(world, allreduce_args(data, data, count, UCC_DT_INT32, UCC_OP_SUM));
        for (int i = 0; i < count; i++) EQUAL(data[i], ranks * (ranks - 1) / 2 + ranks * i);
    }
    stop();
}

CASE(displacements_may_be_negative, 3) {
    struct call *call;
    start();
    call = new_call(world, UCC_COLL_TYPE_ALLGATHERV, 4, 0, false);
    int32_t offsets[MAX_RANKS];
    for (int peer = 0; peer < ranks; peer++) offsets[peer] = call->offsets[peer] - call->dst.length;
    call->args.dst.info_v = host_v(call->dst.data + call->dst.length, call->counts, offsets, UCC_DT_INT32);
    perform(call);
    stop();
}

static void as_unknown_bytes(ucc_coll_buffer_info_t *info) {
    *info = (ucc_coll_buffer_info_t){info->buffer, info->count * sizeof(int32_t), UCC_DT_UINT8, UCC_MEMORY_TYPE_UNKNOWN};
}

CASE(ranks_may_use_different_types_for_the_same_bytes, 4) {
    static const ucc_coll_type_t types[] = {UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_ALLTOALL,
                                            UCC_COLL_TYPE_GATHER, UCC_COLL_TYPE_SCATTER};
    start();
    for (int i = 0; i < LENGTH(types); i++)
        for (int count = 3; count < 300000; count *= 9) {
            struct call *call = new_call(world, types[i], count, 1, false);
            if (rank % 2 && call->src.length) as_unknown_bytes(&call->args.src.info);
            if (rank % 2 && call->dst.length) as_unknown_bytes(&call->args.dst.info);
            perform(call);
        }
    stop();
}

/* Clients built for older versions pass a struct that ends after the active set. */
CASE(shorter_args_are_not_read_past_their_end, 2) {
    size_t bytes = offsetof(ucc_coll_args_t, src_memh);
    start();
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLREDUCE, 4, 0, false);
    fill(call, 1);
    OK(ucc_collective_init(memcpy(guarded(bytes), &call->args, bytes), &call->request, world.handle));
    OK(ucc_collective_post(call->request));
    finish(call);
    stop();
}

CASE(bad_arguments_are_refused_at_init, 2) {
    int32_t word = 0;
    ucc_coll_req_h request;
    ucc_coll_args_t bad[] = {
        bcast_args(&word, 1, UCC_DT_INT32, ranks),
        bcast_args(&word, 1, UCC_PREDEFINED_DT(UCC_DT_PREDEFINED_LAST), 0),
        allreduce_args(&word, &word, 1, (ucc_datatype_t)-1, UCC_OP_SUM),
        allreduce_args(&word, &word, 1, UCC_DT_INT32, UCC_OP_LAST),
        coll_args(0, 0),
        coll_args(UCC_COLL_TYPE_LAST, 0),
    };
    start();
    for (int i = 0; i < LENGTH(bad); i++)
        if (ucc_collective_init(&bad[i], &request, world.handle) >= 0) FAIL("bad call %d was accepted", i);
    exercise(world);
    stop();
}

/* As Legion's Realm sends it. */
CASE(a_gather_may_give_one_ranks_count_for_its_output, 3) {
    start();
    for (int count = 1; count < 200000; count *= 50) {
        struct call *call = new_call(world, UCC_COLL_TYPE_GATHER, count, 1, false);
        if (rank == 1) call->args.dst.info.count = count;
        perform(call);
    }
    stop();
}

/* The first `total % ranks` blocks are one element longer than the rest. */
CASE(an_in_place_reduce_scatter_may_leave_a_remainder, 3) {
    start();
    for (int total = 1; total < 300000; total = total * 10 + 1) {
        int32_t *data = guarded(total * sizeof *data);
        for (int i = 0; i < total; i++) data[i] = rank + i;
        ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_REDUCE_SCATTER, UCC_COLL_ARGS_FLAG_IN_PLACE);
        args.dst.info = host(data, total, UCC_DT_INT32);
        args.op = UCC_OP_SUM;
        run(world, args);
        int longer = total % ranks, first = rank * (total / ranks) + (rank < longer ? rank : longer);
        for (int i = first; i < first + total / ranks + (rank < longer); i++) EQUAL(data[i], ranks * (ranks - 1) / 2 + ranks * i);
        free_guarded(data, total * sizeof *data);
    }
    stop();
}

static struct call *mapped_alltoallv(void) {
    static long work[8];
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLTOALLV, 5, 0, false);
    call->args.mask |= UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER;
    call->args.flags |= UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS;
    call->args.global_work_buffer = work;
    return call;
}

/* Its destination displacements would be offsets in the peers' buffers. */
CASE(a_one_sided_alltoallv_is_declined, 3) {
    static const char *rules[] = {"alltoallv:@onesided", "alltoall,alltoallv:0-inf:inf:@2"};
    for (int i = 0; i < LENGTH(rules); i++) {
        setenv("UCC_TL_UCP_TUNE", rules[i], 1);
        start();
        struct call *call = mapped_alltoallv();
        EQUAL(ucc_collective_init(&call->args, &call->request, world.handle), UCC_ERR_NOT_SUPPORTED);
        free_call(call);
        perform(new_call(world, UCC_COLL_TYPE_ALLTOALLV, 5, 0, false));
        stop();
    }
    unsetenv("UCC_TL_UCP_TUNE");
    start();
    perform(mapped_alltoallv());
    stop();
}
