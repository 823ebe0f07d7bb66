#include "session.h"

#include <sched.h>

ucc_lib_h lib;
struct team world;
struct oob world_oob;

void start(void) { start_with(UCC_THREAD_SINGLE); }

void start_with(ucc_thread_mode_t mode) {
    lib = open_lib(mode);
    world_oob = (struct oob){.rank = rank, .size = ranks};
    ucc_ep_map_t everyone = {.type = UCC_EP_MAP_FULL, .ep_num = ranks};
    world = open_team(open_context(&world_oob), mapped_team_params(rank, everyone, 0), ranks);
}

void stop(void) {
    close_team(world);
    close_context(world.context, &world_oob);
    OK(ucc_finalize(lib));
}

ucc_lib_h open_lib(ucc_thread_mode_t mode) {
    ucc_lib_h opened;
    ucc_lib_config_h config;
    ucc_lib_params_t params;
    GARBAGE(params);
    params.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = mode;
    OK(ucc_lib_config_read(NULL, NULL, &config));
    OK(ucc_init(&params, config, &opened));
    ucc_lib_config_release(config);
    return opened;
}

ucc_context_h open_context(struct oob *oob) {
    ucc_context_h context;
    ucc_context_config_h config;
    ucc_context_params_t params;
    GARBAGE(params);
    params.mask = oob ? UCC_CONTEXT_PARAM_FIELD_OOB : 0;
    if (oob) params.oob = oob_open(oob);
    OK(ucc_context_config_read(lib, NULL, &config));
    OK(ucc_context_create(lib, &params, config, &context));
    ucc_context_config_release(config);
    if (oob) oob_close(oob);
    return context;
}

void close_context(ucc_context_h context, struct oob *oob) {
    if (oob) oob_open(oob);
    OK(ucc_context_destroy(context));
    if (oob) oob_close(oob);
}

ucc_team_params_t team_params(int team_rank) {
    ucc_team_params_t params;
    GARBAGE(params);
    params.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE;
    params.ep = team_rank;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    return params;
}

ucc_team_params_t mapped_team_params(int team_rank, ucc_ep_map_t map, int id) {
    ucc_team_params_t params = team_params(team_rank);
    params.mask |= UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID;
    params.ep_map = map;
    params.id = id;
    return params;
}

ucc_ep_map_t strided(int first, int stride, int size) {
    return (ucc_ep_map_t){.type = UCC_EP_MAP_STRIDED, .ep_num = size, .strided = {first, stride}};
}

struct team open_team(ucc_context_h context, ucc_team_params_t params, int size) {
    struct team team = {.context = context, .rank = params.ep, .size = size};
    ucc_status_t status;
    OK(ucc_team_create_post(&context, 1, &params, &team.handle));
    while ((status = ucc_team_create_test(team.handle)) == UCC_INPROGRESS) progress(team);
    OK(status);
    return team;
}

/* Clients spin on this without making progress. */
void close_team(struct team team) {
    ucc_status_t status;
    while ((status = ucc_team_destroy(team.handle)) == UCC_INPROGRESS) continue;
    OK(status);
}

void progress(struct team team) {
    OK(ucc_context_progress(team.context));
    sched_yield();
}

ucc_status_t wait_for(struct team team, ucc_coll_req_h request) {
    while (ucc_collective_test(request) > 0) progress(team);
    return ucc_collective_test(request);
}

void run(struct team team, ucc_coll_args_t args) {
    ucc_coll_req_h request;
    OK(ucc_collective_init(&args, &request, team.handle));
    GARBAGE(args);
    OK(ucc_collective_post(request));
    OK(wait_for(team, request));
    OK(ucc_collective_finalize(request));
}

ucc_coll_args_t coll_args(ucc_coll_type_t type, uint64_t flags) {
    ucc_coll_args_t args;
    GARBAGE(args);
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.coll_type = type;
    args.flags = flags;
    return args;
}

ucc_coll_buffer_info_t host(void *buffer, size_t count, ucc_datatype_t datatype) {
    return (ucc_coll_buffer_info_t){buffer, count, datatype, UCC_MEMORY_TYPE_HOST};
}

ucc_coll_buffer_info_v_t host_v(void *buffer, void *counts, void *displacements, ucc_datatype_t datatype) {
    return (ucc_coll_buffer_info_v_t){buffer, counts, displacements, datatype, UCC_MEMORY_TYPE_HOST};
}

ucc_coll_args_t allreduce_args(void *src, void *dst, size_t count, ucc_datatype_t datatype, ucc_reduction_op_t op) {
    ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_ALLREDUCE, 0);
    args.src.info = host(src, count, datatype);
    args.dst.info = host(dst, count, datatype);
    args.op = op;
    return args;
}

ucc_coll_args_t bcast_args(void *buffer, size_t count, ucc_datatype_t datatype, int root) {
    ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_BCAST, 0);
    args.src.info = host(buffer, count, datatype);
    args.root = root;
    return args;
}
