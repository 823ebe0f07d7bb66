/* The calls that ProcessGroupUCC makes for CUDA tensors, for torch_stream.py. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucc/api/ucc.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()

typedef void (*allgather_t)(void *mine, void *everyones, size_t size);

static ucc_lib_h lib;
static ucc_context_h context;
static ucc_team_h team;
static ucc_ee_h engine;
static ucc_coll_req_h requests[64];
static atomic_int posted, is_stopping;

static ucc_status_t oob_start(void *mine, void *everyones, size_t size, void *allgather, void **request) {
    ((allgather_t)allgather)(mine, everyones, size);
    *request = allgather;
    return UCC_OK;
}

static ucc_status_t oob_done(void *request) { return request ? UCC_OK : UCC_ERR_INVALID_PARAM; }

void join(int rank, int size, allgather_t allgather, void *stream) {
    ucc_oob_coll_t oob = {oob_start, oob_done, oob_done, (void *)allgather, size, rank};
    ucc_lib_params_t lib_params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_MULTIPLE};
    ucc_context_params_t context_params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob};
    ucc_team_params_t team_params = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = oob};
    ucc_ee_params_t engine_params = {UCC_EE_CUDA_STREAM, stream, sizeof stream};
    ucc_lib_config_h lib_config;
    ucc_context_config_h context_config;
    ucc_status_t status;

    CHECK(ucc_lib_config_read("TORCH", NULL, &lib_config) == UCC_OK);
    CHECK(ucc_init(&lib_params, lib_config, &lib) == UCC_OK);
    CHECK(ucc_context_config_read(lib, NULL, &context_config) == UCC_OK);
    CHECK(ucc_context_create(lib, &context_params, context_config, &context) == UCC_OK);
    CHECK(ucc_team_create_post(&context, 1, &team_params, &team) == UCC_OK);
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) ucc_context_progress(context);
    CHECK(status == UCC_OK && ucc_ee_create(team, &engine_params, &engine) == UCC_OK);
}

void allreduce(void *tensor, size_t count, int datatype) {
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .dst.info = {tensor, count, (ucc_datatype_t)datatype << 3, UCC_MEMORY_TYPE_CUDA},
        .op = UCC_OP_SUM,
    };
    ucc_ev_t trigger = {.ev_type = UCC_EVENT_COMPUTE_COMPLETE}, *answer;
    CHECK(ucc_collective_init(&args, &trigger.req, team) == UCC_OK);
    CHECK(ucc_collective_triggered_post(engine, &trigger) == UCC_OK);
    CHECK(ucc_ee_get_event(engine, &answer) == UCC_OK && answer->ev_type == UCC_EVENT_COLLECTIVE_POST);
    CHECK(ucc_ee_ack_event(engine, answer) == UCC_OK);
    requests[posted] = trigger.req;
    posted++;
}

void make_progress(void) {
    for (int next = 0; !is_stopping || next < posted;) {
        if (next == posted) continue;
        while (ucc_collective_test(requests[next]) == UCC_INPROGRESS) ucc_context_progress(context);
        CHECK(ucc_collective_test(requests[next]) == UCC_OK);
        CHECK(ucc_collective_finalize(requests[next++]) == UCC_OK);
    }
}

void stop(void) { is_stopping = 1; }

void leave(void) {
    CHECK(ucc_team_destroy(team) == UCC_OK && ucc_ee_destroy(engine) == UCC_OK);
    CHECK(ucc_context_destroy(context) == UCC_OK && ucc_finalize(lib) == UCC_OK);
}
