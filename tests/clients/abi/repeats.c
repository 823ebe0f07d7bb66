/* Calls with the same arguments, whose request the library keeps from one to the next. */
#include <malloc.h>

#include "call.h"

enum { ROUNDS = 5 };

static void end_round(struct call *call) {
    OK(wait_for(call->team, call->request));
    verify(call);
    OK(ucc_collective_finalize(call->request));
}

static struct call *repeated(struct call *call) {
    for (int round = 0; round < ROUNDS; round++) begin(call, round), end_round(call);
    return call;
}

static struct call *small_allreduce(struct team team) { return new_call(team, UCC_COLL_TYPE_ALLREDUCE, 4, 0, false); }

CASE(a_rank_that_repeats_a_call_agrees_with_one_that_has_new_buffers, 3) {
    start();
    for (int count = 1; count < 20000; count *= 100) {
        EACH_COLLECTIVE(type) {
            struct call *same = new_call(world, type, count, 1, false);
            for (int round = 0; round < ROUNDS; round++) {
                struct call *call = rank ? same : new_call(world, type, count, 1, false);
                begin(call, round), end_round(call);
            }
            free_call(same);
        }
    }
    stop();
}

CASE(a_call_that_differs_in_one_argument_is_another_call, 3) {
    int32_t in[2], out[2], other[2];
    start();
    for (int round = 0; round < 16 * ROUNDS; round++) {
        int variant = round / ROUNDS, root = variant & 1, count = variant & 2 ? 2 : 1;
        bool is_sum = variant & 4;
        int32_t *result = variant & 8 ? other : out;
        in[0] = in[1] = round + rank, result[0] = result[1] = -1;
        ucc_coll_args_t args = allreduce_args(in, result, count, UCC_DT_INT32, is_sum ? UCC_OP_SUM : UCC_OP_MIN);
        args.coll_type = UCC_COLL_TYPE_REDUCE, args.root = root;
        run(world, args);
        int32_t expected = rank != root ? -1 : is_sum ? 3 * round + 3 : round;
        EQUAL(result[0], expected);
        EQUAL(result[1], count == 2 ? expected : -1);
    }
    stop();
}

CASE(a_repeated_call_takes_its_place_at_its_init, 2) {
    start();
    struct call *calls[] = {repeated(small_allreduce(world)), repeated(small_allreduce(world))};
    for (int i = 0; i < 2; i++) {
        fill(calls[i], 10 + i);
        OK(ucc_collective_init(&calls[i]->args, &calls[i]->request, world.handle));
        EQUAL(ucc_collective_test(calls[i]->request), UCC_OPERATION_INITIALIZED);
    }
    for (int i = 0; i < 2; i++) OK(ucc_collective_post(calls[(i + rank) % 2]->request));
    for (int i = 0; i < 2; i++) finish(calls[i]);
    stop();
}

CASE(equal_calls_that_overlap_have_requests_of_their_own, 2) {
    ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_BARRIER, 0);
    start();
    for (int round = 0; round < ROUNDS; round++) {
        ucc_coll_req_h requests[3];
        for (int i = 0; i < 3; i++) OK(ucc_collective_init_and_post(&args, &requests[i], world.handle));
        CHECK(requests[0] != requests[1] && requests[1] != requests[2] && requests[0] != requests[2]);
        for (int i = 0; i < 3; i++) OK(wait_for(world, requests[i]));
        for (int i = 0; i < 3; i++) OK(ucc_collective_finalize(requests[i]));
    }
    stop();
}

CASE(a_kept_request_that_is_never_posted_may_serve_another_call, 2) {
    start();
    struct call *first = repeated(small_allreduce(world));
    OK(ucc_collective_init(&first->args, &first->request, world.handle));
    OK(ucc_collective_finalize(first->request));
    struct call *second = repeated(new_call(world, UCC_COLL_TYPE_ALLGATHER, 3, 0, false));
    free_call(repeated(first));
    free_call(repeated(second));
    stop();
}

CASE(a_kept_request_outlasts_its_place_among_the_recent_calls, 2) {
    start();
    struct call *held = repeated(small_allreduce(world));
    begin(held, 7);
    for (int count = 1; count < 20; count++) free_call(repeated(new_call(world, UCC_COLL_TYPE_BCAST, count, 0, false)));
    end_round(held);
    free_call(repeated(held));
    stop();
}

CASE(a_team_with_kept_requests_gives_way_to_one_with_its_id, 2) {
    start();
    for (int round = 0; round < 3; round++) {
        struct team team = open_team(world.context, mapped_team_params(rank, strided(0, 1, ranks), 5), ranks);
        free_call(repeated(small_allreduce(team)));
        close_team(team);
    }
    stop();
}

static size_t heap_bytes(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

/* In reproducible mode, an inner rank of the tree needs megabytes of scratch for a large reduce. */
CASE(kept_requests_do_not_hold_the_scratch_of_large_calls, 4) {
    setenv("ALLHANDS_REPRODUCIBLE", "y", 1);
    start();
    static float in[2 << 20], out[2 << 20];
    ucc_coll_args_t large = allreduce_args(in, out, 2 << 20, UCC_DT_FLOAT32, UCC_OP_SUM);
    large.coll_type = UCC_COLL_TYPE_REDUCE, large.root = 0;
    run(world, large);
    size_t before = heap_bytes();
    for (int count = 1; count <= 8; count++) {
        free_call(repeated(new_call(world, UCC_COLL_TYPE_ALLREDUCE, count, 0, false)));
        run(world, large);
    }
    CHECK(heap_bytes() < before + (4 << 20));
    stop();
}

CASE(an_alltoallv_in_place_may_follow_one_that_has_equal_buffers_or_no_data, 2) {
    start();
    for (int32_t count = 0; count < 2; count++) {
        int32_t data[] = {10 * rank, 10 * rank + 1}, counts[] = {count, count}, ones[] = {1, 1}, offsets[] = {0, 1};
        ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_ALLTOALLV, 0);
        args.src.info_v = args.dst.info_v = host_v(data, counts, offsets, UCC_DT_INT32);
        run(world, args);
        args = coll_args(UCC_COLL_TYPE_ALLTOALLV, UCC_COLL_ARGS_FLAG_IN_PLACE);
        args.dst.info_v = host_v(data, ones, offsets, UCC_DT_INT32);
        run(world, args);
        for (int peer = 0; peer < 2; peer++) EQUAL(data[peer], count ? 10 * rank + peer : 10 * peer + rank);
    }
    stop();
}
