/* The life of a request: status, callbacks, reposts, tags and timeouts. */
#include <unistd.h>

#include "call.h"

CASE(status_goes_from_initialized_through_in_progress_to_ok, 2) {
    start();
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLREDUCE, 4, 0, false);
    fill(call, 1);
    OK(ucc_collective_init(&call->args, &call->request, world.handle));
    EQUAL(*(int32_t *)call->request, UCC_OPERATION_INITIALIZED);
    if (rank) rendezvous();
    OK(ucc_collective_post(call->request));
    if (!rank) EQUAL(*(int32_t *)call->request, UCC_INPROGRESS);
    if (!rank) rendezvous();
    finish(call);
    stop();
}

static int callbacks;

static void verify_and_count(void *call, ucc_status_t status) {
    OK(status);
    OK(ucc_collective_test(((struct call *)call)->request));
    verify(call);
    callbacks++;
}

static void verify_and_finalize(void *call, ucc_status_t status) {
    verify_and_count(call, status);
    OK(ucc_collective_finalize(((struct call *)call)->request));
}

static struct call *with_callback(struct call *call, void (*callback)(void *, ucc_status_t)) {
    call->args.mask |= UCC_COLL_ARGS_FIELD_CB;
    call->args.cb = (ucc_coll_callback_t){callback, call};
    return call;
}

static void await_callbacks(int count) {
    while (callbacks < count) progress(world);
    progress(world);
    EQUAL(callbacks, count);
    callbacks = 0;
}

static void finalize_from_callbacks(int count) {
    EACH_COLLECTIVE(type) {
        struct call *call = with_callback(new_call(world, type, count, ranks - 1, false), verify_and_finalize);
        fill(call, 1);
        OK(ucc_collective_init(&call->args, &call->request, world.handle));
        EQUAL(callbacks, 0);
        OK(ucc_collective_post(call->request));
        await_callbacks(1);
        free_call(call);
    }
}

static void repost(int count, int rounds) {
    EACH_COLLECTIVE(type) {
        struct call *call = with_callback(new_call(world, type, count, 0, false), verify_and_count);
        call->args.flags |= UCC_COLL_ARGS_FLAG_PERSISTENT;
        OK(ucc_collective_init(&call->args, &call->request, world.handle));
        OK(ucc_collective_finalize(call->request)); /* never posted */
        OK(ucc_collective_init(&call->args, &call->request, world.handle));
        for (int round = 0; round < rounds; round++) {
            fill(call, round);
            OK(ucc_collective_post(call->request));
            await_callbacks(1);
        }
        finish(call);
    }
}

CASE(a_progress_thread_moves_data_but_leaves_callbacks_to_a_single_threaded_client, 2) {
    setenv("ALLHANDS_PROGRESS_THREAD", "y", 1);
    start();
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLREDUCE, 300000, 0, false);
    if (rank) rendezvous();
    begin(call, 1);
    if (!rank) rendezvous();
    while (ucc_collective_test(call->request) == UCC_INPROGRESS) usleep(1000);
    finish(call);

    call = with_callback(new_call(world, UCC_COLL_TYPE_ALLREDUCE, 300000, 0, false), verify_and_count);
    if (rank) rendezvous();
    begin(call, 2);
    if (rank) {
        await_callbacks(1);
        rendezvous();
    } else {
        rendezvous();
        rendezvous();
        usleep(100000);
        EQUAL(callbacks, 0);
        EQUAL(ucc_collective_test(call->request), UCC_INPROGRESS);
        await_callbacks(1);
    }
    finish(call);
    stop();
}

CASE(callback_may_finalize, 3) { start(), finalize_from_callbacks(2), finalize_from_callbacks(50000), stop(); }
CASE(callback_may_finalize_on_a_team_of_one, 1) { start(), finalize_from_callbacks(2), stop(); }
CASE(persistent_requests_read_fresh_data_and_call_back_each_time, 4) { start(), repost(3, 20), repost(30000, 3), stop(); }

CASE(empty_collectives_complete_and_call_back, 4) {
    int32_t one = 1, total = 0;
    start();
    EACH_COLLECTIVE(type) perform(new_call(world, type, 0, 1, false));
    finalize_from_callbacks(0);
    repost(0, 3);
    run(world, allreduce_args(&one, &total, 1, UCC_DT_INT32, UCC_OP_SUM));
    EQUAL(total, ranks);
    stop();
}

enum { CHAIN = 50 };

static void start_next(void *done, ucc_status_t status) {
    verify_and_finalize(done, status);
    free_call(done);
    if (callbacks < CHAIN) begin(with_callback(new_call(world, UCC_COLL_TYPE_ALLREDUCE, 3, 0, false), start_next), callbacks);
}

CASE(callback_may_start_another_collective, 3) {
    start();
    begin(with_callback(new_call(world, UCC_COLL_TYPE_ALLREDUCE, 3, 0, false), start_next), 0);
    await_callbacks(CHAIN);
    stop();
}

/* Rank 0 does all of this while the others stay out of the library. */
CASE(init_post_and_progress_never_block, 3) {
    struct call *calls[320];
    start();
    if (rank) rendezvous();
    for (int i = 0; i < LENGTH(calls); i++) {
        begin(calls[i] = new_call(world, 1 << i % 16, i % 7 ? 2 : 40000, i % ranks, false), i);
        OK(ucc_context_progress(world.context));
    }
    if (!rank) rendezvous();
    for (int i = 0; i < LENGTH(calls); i++) finish(calls[rank % 2 ? i : LENGTH(calls) - 1 - i]);
    stop();
}

CASE(a_finished_rank_need_not_make_progress_again, 4) {
    start();
    EACH_COLLECTIVE(type)
        for (int count = 1; count < 1000000; count *= 600) perform(new_call(world, type, count, 2, false)), rendezvous();
    stop();
}

CASE(init_and_post_does_both, 3) {
    start();
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLGATHER, 9, 0, false);
    fill(call, 1);
    OK(ucc_collective_init_and_post(&call->args, &call->request, world.handle));
    finish(call);
    stop();
}

CASE(tagged_calls_match_in_any_order, 4) {
    struct call *calls[4];
    start();
    for (int i = 0; i < LENGTH(calls); i++) {
        int tag = (i + rank) % LENGTH(calls);
        calls[i] = new_call(world, UCC_COLL_TYPE_ALLREDUCE, tag < 2 ? 4 : 60000, 0, false);
        calls[i]->args.mask |= UCC_COLL_ARGS_FIELD_TAG;
        calls[i]->args.tag = 100 + tag;
        begin(calls[i], tag);
    }
    for (int i = 0; i < LENGTH(calls); i++) finish(calls[i]);
    exercise(world);
    stop();
}

CASE(an_active_set_leaves_the_other_ranks_out, 5) {
    int32_t word = rank;
    start();
    ucc_coll_args_t args = bcast_args(&word, 1, UCC_DT_INT32, 0);
    args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
    args.active_set.start = 0, args.active_set.stride = 2, args.active_set.size = 3;
    args.tag = 7;
    if (rank % 2 == 0) run(world, args);
    EQUAL(word, rank % 2 ? rank : 0);
    exercise(world);
    stop();
}

/* Posts a broadcast of one word from `root` to rank 0, for which only those two are active. */
static ucc_coll_req_h post_to_rank_0(int root, int tag, int32_t *word) {
    ucc_coll_req_h request;
    ucc_coll_args_t args = bcast_args(word, 1, UCC_DT_INT32, root);
    args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
    args.active_set.start = 0, args.active_set.stride = root, args.active_set.size = 2;
    args.tag = tag;
    *word = rank == root ? tag : -1;
    OK(ucc_collective_init(&args, &request, world.handle));
    OK(ucc_collective_post(request));
    return request;
}

/* More calls than the watchdog reports at once. */
enum { MANY_CALLS = 600 };

static void make_progress_for(double time) {
    for (double began = seconds(); seconds() - began < time;) progress(world);
}

CASE(many_active_set_calls_may_wait_for_a_late_rank, 3) {
    int32_t words[MANY_CALLS];
    ucc_coll_req_h requests[MANY_CALLS];
    start();
    if (rank == 1) make_progress_for(0.7);
    for (int i = 0; rank < 2 && i < MANY_CALLS; i++) requests[i] = post_to_rank_0(1, i, &words[i]);
    for (int i = 0; rank < 2 && i < MANY_CALLS; i++) {
        OK(wait_for(world, requests[i]));
        OK(ucc_collective_finalize(requests[i]));
        EQUAL(words[i], i);
    }
    exercise(world);
    stop();
}

/* Rank 1 is only late. The one call that waits for rank 2 is neither among the oldest nor the newest. */
CASE(many_blocked_active_set_calls_do_not_hide_a_rank_that_has_left, 3) {
    int32_t words[MANY_CALLS];
    ucc_coll_req_h requests[MANY_CALLS];
    setenv("ALLHANDS_ON_ERROR", "return", 1);
    start();
    if (rank == 2) stop();
    for (int i = 0; rank == 0 && i < MANY_CALLS; i++) {
        if (i == MANY_CALLS / 2) make_progress_for(0.5);
        requests[i] = post_to_rank_0(i == MANY_CALLS / 2 ? 2 : 1, i, &words[i]);
    }
    for (int i = 0; rank == 0 && i < MANY_CALLS; i++) {
        CHECK(wait_for(world, requests[i]) < 0);
        OK(ucc_collective_finalize(requests[i]));
    }
    rendezvous();
    if (rank != 2) stop();
}

/* The last rank never calls. */
static void time_out(double limit, bool per_call) {
    setenv("ALLHANDS_ON_ERROR", "return", 1);
    start();
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLREDUCE, 4, 0, false);
    if (per_call) call->args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT, call->args.timeout = limit;
    double began = seconds();
    rendezvous();
    if (rank < ranks - 1) {
        begin(call, 1);
        ucc_status_t status;
        while ((status = ucc_collective_test(call->request)) > 0) ucc_context_progress(world.context);
        EQUAL(status, UCC_ERR_TIMED_OUT);
        CHECK(seconds() - began > limit * 0.9);
        OK(ucc_collective_finalize(call->request));
    }
    rendezvous();
    stop();
}

CASE(a_call_times_out_after_its_own_limit, 3) { time_out(0.2, true); }
CASE(a_call_times_out_after_the_job_limit, 3) { setenv("ALLHANDS_TIMEOUT", "1", 1), time_out(1, false); }

CASE(persistent_allreduce_in_place_and_not, 4) {
    start();
    for (int in_place = 0; in_place < 2; in_place++) {
        struct call *call = new_call(world, UCC_COLL_TYPE_ALLREDUCE, 300000, 0, in_place);
        call->args.flags |= UCC_COLL_ARGS_FLAG_PERSISTENT;
        perform(call);
    }
    stop();
}

CASE(one_alltoallv, 4) { start(), perform(new_call(world, UCC_COLL_TYPE_ALLTOALLV, 2, 0, false)), stop(); }
