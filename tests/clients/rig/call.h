/* Any of the 16 collectives on 32-bit integers, with its right answer.
 *
 * Every argument that the call should ignore is garbage, buffers end at a guard page, and empty ones are NULL.
 * The v-forms have uneven blocks, some empty, which lie in reverse order with gaps wherever the API allows it.
 */
#pragma once
#include "session.h"

#define EACH_COLLECTIVE(type) for (ucc_coll_type_t type = 1; type < UCC_COLL_TYPE_LAST; type <<= 1)

struct buffer { int32_t *data, *expected; int length; };

struct call {
    struct team team;
    ucc_coll_type_t type;
    int count, root; /* `count` is for each rank */
    bool in_place;

    ucc_coll_args_t args;
    ucc_coll_req_h request;
    struct buffer src, dst;
    int32_t counts[MAX_RANKS], offsets[MAX_RANKS];
};

struct call *new_call(struct team team, ucc_coll_type_t type, int count, int root, bool in_place);
void free_call(struct call *call);

/* Writes the inputs of one round, and poisons the outputs. */
void fill(struct call *call, int round);
void verify(const struct call *call);

void begin(struct call *call, int round); /* fill, init, post */
void finish(struct call *call);           /* wait, verify, finalize, free */
void perform(struct call *call);          /* both */

/* Shows that a team works, and that its ranks are in the right order. */
void exercise(struct team team);
