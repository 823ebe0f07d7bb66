/* Polls of ranks that share one core. */
#include <sched.h>
#include <sys/resource.h>

#include "call.h"

enum { LARGE = 300000, POLLS = 1000, MANY_SLEEPS = 50 };

static void start_on_one_core(ucc_thread_mode_t mode) {
    cpu_set_t cores;
    CHECK(!sched_getaffinity(0, sizeof cores, &cores));
    for (int core = 0; CPU_COUNT(&cores) > 1; core++) CPU_CLR(core, &cores);
    CHECK(!sched_setaffinity(0, sizeof cores, &cores));
    start_with(mode);
    exercise(world);
}

static struct call *allreduce(int count) { return new_call(world, UCC_COLL_TYPE_ALLREDUCE, count, 0, false); }

static struct call *with_hint(struct call *call) {
    if (!(call->args.mask & UCC_COLL_ARGS_FIELD_FLAGS)) call->args.flags = 0;
    call->args.mask |= UCC_COLL_ARGS_FIELD_FLAGS;
    call->args.flags |= UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY;
    return call;
}

static void expect_success(void *data, ucc_status_t status) { CHECK(!data && status == UCC_OK); }

static struct call *with_callback(struct call *call) {
    call->args.mask |= UCC_COLL_ARGS_FIELD_CB;
    call->args.cb = (ucc_coll_callback_t){expect_success, NULL};
    return call;
}

/* It gathers one element from each rank, at the two ends of a large buffer. */
static struct call *sparse_allgatherv(void) {
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLGATHERV, LARGE, 0, false);
    call->args.src.info.count = call->counts[0] = call->counts[1] = 1;
    return call;
}

/* Whether rank 0 sleeps while it polls for rank 1, which comes late. */
static bool sleeps_in(struct call *call) {
    struct rusage before, after;
    if (rank) rendezvous();
    begin(call, 1);
    getrusage(RUSAGE_THREAD, &before);
    for (int poll = 0; !rank && poll < POLLS; poll++) progress(world);
    getrusage(RUSAGE_THREAD, &after);
    if (!rank) rendezvous();
    finish(call);
    return after.ru_nvcsw - before.ru_nvcsw > MANY_SLEEPS;
}

CASE(polls_sleep_only_in_a_large_blocking_call_of_a_job_over_tcp, 2) {
    start_on_one_core(UCC_THREAD_SINGLE);
    bool should_sleep = !rank && getenv("ALLHANDS_NODES");
    EQUAL(sleeps_in(with_hint(allreduce(LARGE))), should_sleep);
    EQUAL(sleeps_in(with_hint(new_call(world, UCC_COLL_TYPE_ALLTOALLV, LARGE, 0, false))), should_sleep);
    CHECK(!sleeps_in(allreduce(LARGE)));
    CHECK(!sleeps_in(with_hint(allreduce(1000))));
    CHECK(!sleeps_in(with_hint(sparse_allgatherv())));
    CHECK(!sleeps_in(with_callback(with_hint(allreduce(LARGE)))));
    stop();
}

CASE(polls_never_sleep_where_another_thread_may_be_the_one_that_waits, 2) {
    start_on_one_core(UCC_THREAD_MULTIPLE);
    CHECK(!sleeps_in(with_hint(allreduce(LARGE))));
    stop();
}

static ucc_status_t poll_and_add(const ucc_reduce_cb_params_t *params) {
    for (int poll = 0; poll < POLLS; poll++) progress(world);
    int32_t sum = *(int32_t *)params->src1;
    for (size_t vector = 0; vector < params->n_vectors; vector++) sum += *(int32_t *)((char *)params->src2 + vector * params->stride);
    *(int32_t *)params->dst = sum;
    return UCC_OK;
}

/* A reduction runs under the context's lock, as an MPI's progress does when that is the transport. */
CASE(polls_from_within_a_reduction_return, 2) {
    int32_t one = 1, total = 0;
    ucc_datatype_t datatype;
    ucc_generic_dt_ops_t ops = {.mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS, .contig_size = sizeof one, .reduce.cb = poll_and_add};
    ops.flags = UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE;
    start_on_one_core(UCC_THREAD_SINGLE);
    OK(ucc_dt_create_generic(&ops, NULL, &datatype));
    if (rank) rendezvous();
    ucc_coll_req_h request;
    ucc_coll_args_t args = allreduce_args(&one, &total, 1, datatype, UCC_OP_SUM);
    OK(ucc_collective_init(&args, &request, world.handle));
    OK(ucc_collective_post(request));
    if (!rank) rendezvous();
    OK(wait_for(world, request));
    OK(ucc_collective_finalize(request));
    EQUAL(total, 2);
    ucc_dt_destroy(datatype);
    stop();
}
