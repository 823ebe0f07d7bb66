/* The ways to make teams and contexts, and to take them down. */
#include "call.h"

enum { WITH_OOB = 1, WITH_MAP = 2, WITH_ID = 4 };

static uint64_t look_up(uint64_t team_rank, void *members) { return ((int32_t *)members)[team_rank]; }

/* `members` is the map's meaning, worked out by the test. */
static void try_team(int form, ucc_ep_map_t map, const int32_t *members) {
    int size = map.ep_num, me = 0;
    while (me < size && members[me] != rank) me++;
    if (me < size) {
        struct oob oob = {.channel = size, .rank = me, .size = size, .progress = world.context};
        ucc_team_params_t params = form & WITH_MAP ? mapped_team_params(me, map, 5) : team_params(me);
        if (!(form & WITH_ID)) params.mask &= ~UCC_TEAM_PARAM_FIELD_ID, GARBAGE(params.id);
        if (form & WITH_OOB) params.mask |= UCC_TEAM_PARAM_FIELD_OOB, params.oob = oob_open(&oob);
        struct team team = open_team(world.context, params, size);
        oob_close(&oob);

        ucc_team_attr_t attr = {.mask = UCC_TEAM_ATTR_FIELD_SIZE | UCC_TEAM_ATTR_FIELD_EP};
        OK(ucc_team_get_attr(team.handle, &attr));
        EQUAL(attr.size, size);
        EQUAL(attr.ep, me);
        exercise(team);
        close_team(team);
    }
    rendezvous();
}

static void try_each_map(int form) {
    int32_t all[] = {0, 1, 2, 3}, odd[] = {1, 3}, down[] = {2, 1, 0}, mixed[] = {3, 0, 2};
    uint64_t wide[] = {3, 0, 2};
    start();
    try_team(form, (ucc_ep_map_t){.type = UCC_EP_MAP_FULL, .ep_num = 4}, all);
    try_team(form, strided(1, 2, 2), odd);
    try_team(form, strided(2, -1, 3), down);
    try_team(form, (ucc_ep_map_t){.type = UCC_EP_MAP_ARRAY, .ep_num = 3, .array = {mixed, sizeof *mixed}}, mixed);
    try_team(form, (ucc_ep_map_t){.type = UCC_EP_MAP_ARRAY, .ep_num = 3, .array = {wide, sizeof *wide}}, mixed);
    try_team(form, (ucc_ep_map_t){.type = UCC_EP_MAP_CB, .ep_num = 3, .cb = {look_up, mixed}}, mixed);
    stop();
}

CASE(teams_from_a_map_and_an_id, 4) { try_each_map(WITH_MAP | WITH_ID); }
CASE(teams_from_a_map_alone, 4) { try_each_map(WITH_MAP); }
CASE(teams_from_an_oob_alone, 4) { try_each_map(WITH_OOB); }
CASE(teams_from_an_oob_and_a_map, 4) { try_each_map(WITH_OOB | WITH_MAP); }

CASE(team_from_an_oob_on_a_context_without_one, 3) {
    struct oob oob = {.rank = rank, .size = ranks};
    ucc_team_params_t params = team_params(rank);
    params.mask |= UCC_TEAM_PARAM_FIELD_OOB;
    params.oob = oob_open(&oob);
    lib = open_lib(UCC_THREAD_SINGLE);
    struct team team = open_team(open_context(NULL), params, ranks);
    oob_close(&oob);
    exercise(team);
    close_team(team);
    close_context(team.context, NULL);
    OK(ucc_finalize(lib));
}

static struct team duplicate(ucc_context_h context, int id) {
    return open_team(context, mapped_team_params(rank, strided(0, 1, ranks), id), ranks);
}

CASE(messages_may_arrive_before_their_team_exists, 3) {
    start();
    if (rank) rendezvous();
    for (int i = 0; rank && i < 2000; i++) progress(world);
    struct team team = duplicate(world.context, 3);
    struct call *call = new_call(team, UCC_COLL_TYPE_BCAST, 8, 0, false);
    begin(call, 1);
    for (int i = 0; !rank && i < 2000; i++) progress(world);
    if (!rank) rendezvous();
    finish(call);
    close_team(team);
    stop();
}

/* A root can be several teams ahead of the others, all under one id. */
CASE(a_freed_id_may_be_reused_at_once, 4) {
    start();
    for (int round = 0; round < 200; round++) {
        struct team team = round % 3 ? duplicate(world.context, 3)
                                     : open_team(world.context, mapped_team_params(rank / 2, strided(rank % 2, 2, 2), 3), 2);
        struct call *call = new_call(team, UCC_COLL_TYPE_BCAST, 8, 0, false);
        begin(call, team.size == 2 ? round + 1000 * (rank % 2) : round);
        finish(call);
        close_team(team);
    }
    stop();
}

CASE(teams_outlive_the_world_team_and_are_destroyed_locally, 3) {
    start();
    struct team team = duplicate(world.context, 3);
    exercise(world);
    for (int turn = 0; turn < ranks; turn++, rendezvous())
        if (turn == rank) OK(ucc_team_destroy(world.handle));
    exercise(team);
    world = team;
    stop();
}

/* After spawn and merge, Open MPI's map repeats ranks, or names ones that this job lacks. */
CASE(a_team_that_spans_two_jobs_refuses_every_collective, 2) {
    int32_t maps[][5] = {{0, 1, 0, 1, 1}, {0, 1, 0, 1, 2}};
    start();
    for (int i = 0; i < LENGTH(maps); i++) {
        ucc_ep_map_t map = {.type = UCC_EP_MAP_CB, .ep_num = 4 + i, .cb = {look_up, maps[i]}};
        struct team team = open_team(world.context, mapped_team_params(rank, map, 3), map.ep_num);
        EACH_COLLECTIVE(type) {
            struct call *call = new_call(team, type, 1, 0, false);
            CHECK(ucc_collective_init(&call->args, &call->request, team.handle) < 0);
            free_call(call);
        }
        close_team(team);
    }
    exercise(world);
    stop();
}

CASE(contexts_are_independent, 3) {
    struct oob oob = {.channel = 1, .rank = rank, .size = ranks};
    start();
    oob.progress = world.context;
    struct team other = duplicate(open_context(&oob), 0);
    struct call *first = new_call(world, UCC_COLL_TYPE_ALLREDUCE, 4, 0, false);
    struct call *second = new_call(other, UCC_COLL_TYPE_ALLREDUCE, 4, 0, false);
    rank % 2 ? (begin(first, 1), begin(second, 2)) : (begin(second, 2), begin(first, 1));
    while (ucc_collective_test(first->request) > 0 || ucc_collective_test(second->request) > 0) progress(world), progress(other);
    finish(first), finish(second);
    close_team(other);
    close_context(other.context, &oob);
    exercise(world);
    stop();
}

CASE(a_team_whose_context_is_gone_gives_errors, 2) {
    ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_BARRIER, 0);
    ucc_coll_req_h request;
    start();
    exercise(world);
    close_context(world.context, &world_oob);
    CHECK(ucc_collective_init(&args, &request, world.handle) < 0);
    CHECK(ucc_team_destroy(world.handle) <= 0);
    OK(ucc_finalize(lib));
}

CASE(a_team_whose_creation_failed_can_be_destroyed, 2) {
    struct oob oob = {.channel = 1, .rank = rank, .size = ranks, .broken = true};
    ucc_team_params_t params = team_params(rank);
    params.mask |= UCC_TEAM_PARAM_FIELD_OOB;
    params.oob = oob_open(&oob);
    ucc_team_h team;
    setenv("ALLHANDS_ON_ERROR", "return", 1);
    start();
    ucc_status_t status = ucc_team_create_post(&world.context, 1, &params, &team);
    if (status == UCC_OK) {
        while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) progress(world);
        CHECK(ucc_team_destroy(team) <= 0);
    }
    CHECK(status < 0);
    oob_close(&oob);
    exercise(world);
    stop();
}

/* Shared memory that has no name cannot outlast its processes. */
CASE(exit_without_finalize_leaves_nothing, 2) {
    char line[4096];
    start();
    exercise(world);
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "/dev/shm/") && !strstr(line, "(deleted)")) FAIL("would be left behind: %s", line);
    rendezvous();
}
