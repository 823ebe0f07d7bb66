/* A library, a context and a team of all ranks, made as Open MPI makes them. */
#pragma once
#include <stdlib.h>
#include <string.h>

#include "oob.h"
#include "ranks.h"

/* Makes every field that the test does not set unusable. */
#define GARBAGE(object) memset(&(object), 0xa5, sizeof(object))

struct team { ucc_team_h handle; ucc_context_h context; int rank, size; };

extern ucc_lib_h lib;
extern struct team world;
extern struct oob world_oob;

void start(void);
void start_with(ucc_thread_mode_t mode);
void stop(void);

ucc_lib_h open_lib(ucc_thread_mode_t mode);
ucc_context_h open_context(struct oob *oob); /* NULL for a context without one */
void close_context(ucc_context_h context, struct oob *oob);

ucc_team_params_t team_params(int team_rank);
ucc_team_params_t mapped_team_params(int team_rank, ucc_ep_map_t map, int id);
ucc_ep_map_t strided(int first, int stride, int size);
struct team open_team(ucc_context_h context, ucc_team_params_t params, int size);
void close_team(struct team team);

void progress(struct team team);
ucc_status_t wait_for(struct team team, ucc_coll_req_h request);
/* Init, post, wait and finalize, which must all succeed. */
void run(struct team team, ucc_coll_args_t args);

ucc_coll_args_t coll_args(ucc_coll_type_t type, uint64_t flags);
ucc_coll_buffer_info_t host(void *buffer, size_t count, ucc_datatype_t datatype);
ucc_coll_buffer_info_v_t host_v(void *buffer, void *counts, void *displacements, ucc_datatype_t datatype);
ucc_coll_args_t allreduce_args(void *src, void *dst, size_t count, ucc_datatype_t datatype, ucc_reduction_op_t op);
ucc_coll_args_t bcast_args(void *buffer, size_t count, ucc_datatype_t datatype, int root);
