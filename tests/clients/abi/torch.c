/* Calls the library as PyTorch's ProcessGroupUCC does with host tensors. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "session.h"

enum { N = 3001, WIDE = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT };

/* The caller's thread inits and posts. A second thread waits for each request in turn, and finalizes it. */

static ucc_context_h context;
static ucc_coll_req_h queue[64];
static atomic_int queued, finalized;
static atomic_bool stopping;

static void *drain_queue(void *unused) {
    for (; !stopping; sched_yield()) {
        if (finalized == queued) continue;
        ucc_coll_req_h request = queue[finalized % LENGTH(queue)];
        while (ucc_collective_test(request) > 0) ucc_context_progress(context), sched_yield();
        OK(ucc_collective_test(request));
        OK(ucc_collective_finalize(request));
        finalized++;
    }
    return unused;
}

static void enqueue(struct team group, ucc_coll_args_t args) {
    ucc_coll_req_h request;
    args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
    args.timeout = 1800;
    OK(ucc_collective_init(&args, &request, group.handle));
    OK(ucc_collective_post(request));
    CHECK(queued - finalized < LENGTH(queue));
    queue[queued % LENGTH(queue)] = request;
    queued++;
}

static void synchronize(void) {
    while (finalized < queued) sched_yield();
}

static void collective(struct team group, ucc_coll_args_t args) { enqueue(group, args), synchronize(); }

/* Tensors. */

static float *tensor(int seed) {
    float *data = malloc(N * sizeof *data);
    for (int i = 0; i < N; i++) data[i] = seed + i;
    return data;
}

static void expect(float *data, float first, float step) {
    for (int i = 0; i < N; i++)
        if (data[i] != first + step * i) FAIL("element %d is %g, not %g", i, data[i], first + step * i);
    free(data);
}

/* Separate allocations, passed as absolute addresses from a NULL buffer. */
struct list { float *tensors[MAX_RANKS]; uint64_t bytes[MAX_RANKS], addresses[MAX_RANKS]; };

static ucc_coll_buffer_info_v_t fill_list(struct list *list, int size, int seed) {
    for (int i = 0; i < size; i++) {
        list->addresses[i] = (uintptr_t)(list->tensors[i] = tensor(seed + i));
        list->bytes[i] = N * sizeof(float);
    }
    return host_v(NULL, list->bytes, list->addresses, UCC_DT_UINT8);
}

/* Collectives. */

static ucc_coll_args_t in_place_allreduce(void *data, int count, ucc_datatype_t datatype, ucc_reduction_op_t op) {
    ucc_coll_args_t args = allreduce_args(NULL, data, count, datatype, op);
    args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
    return args;
}

static void allreduce_many_at_once(struct team group) {
    float *buckets[24];
    for (int i = 0; i < LENGTH(buckets); i++)
        enqueue(group, in_place_allreduce(buckets[i] = tensor(i + group.rank), N, UCC_DT_FLOAT32, UCC_OP_SUM));
    synchronize();
    for (int i = 0; i < LENGTH(buckets); i++) expect(buckets[i], group.size * (i + (group.size - 1) / 2.f), group.size);
}

static void average_halves(struct team group) {
    _Float16 half = 2 * group.rank;
    uint16_t brain = 0x4040; /* 3.0 */
    collective(group, in_place_allreduce(&half, 1, UCC_DT_FLOAT16, UCC_OP_AVG));
    collective(group, in_place_allreduce(&brain, 1, UCC_DT_BFLOAT16, UCC_OP_AVG));
    CHECK(half == group.size - 1);
    EQUAL(brain, 0x4040);
}

static void reduce_and_broadcast(struct team group) {
    float *data = tensor(group.rank);
    ucc_coll_args_t args = allreduce_args(data, data, N, UCC_DT_FLOAT32, UCC_OP_SUM);
    args.coll_type = UCC_COLL_TYPE_REDUCE;
    args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE; /* on every rank */
    args.root = 1;
    collective(group, args);
    collective(group, bcast_args(data, N, UCC_DT_FLOAT32, 1));
    expect(data, group.size * (group.size - 1) / 2, group.size);
}

static void gather_lists(struct team group, ucc_coll_type_t type) {
    struct list outputs;
    bool receives = type == UCC_COLL_TYPE_ALLGATHERV || group.rank == 1;
    ucc_coll_args_t args = coll_args(type, WIDE);
    args.src.info = host(tensor(10 * group.rank), N * sizeof(float), UCC_DT_UINT8);
    args.dst.info_v = receives ? fill_list(&outputs, group.size, -99) : host_v(NULL, NULL, NULL, UCC_DT_UINT8);
    if (type == UCC_COLL_TYPE_GATHERV) args.root = 1;
    collective(group, args);
    for (int from = 0; receives && from < group.size; from++) expect(outputs.tensors[from], 10 * from, 1);
    expect(args.src.info.buffer, 10 * group.rank, 1);
}

static void scatter_list(struct team group) {
    struct list inputs;
    ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_SCATTERV, WIDE);
    args.src.info_v = group.rank == 1 ? fill_list(&inputs, group.size, 50) : host_v(NULL, NULL, NULL, UCC_DT_UINT8);
    args.dst.info = host(tensor(-99), N * sizeof(float), UCC_DT_UINT8);
    args.root = 1;
    collective(group, args);
    expect(args.dst.info.buffer, 50 + group.rank, 1);
    for (int to = 0; group.rank == 1 && to < group.size; to++) expect(inputs.tensors[to], 50 + to, 1);
}

static void exchange_lists(struct team group) {
    struct list inputs, outputs;
    ucc_coll_args_t args = coll_args(UCC_COLL_TYPE_ALLTOALLV, WIDE);
    args.src.info_v = fill_list(&inputs, group.size, 100 * group.rank);
    args.dst.info_v = fill_list(&outputs, group.size, -99);
    collective(group, args);
    for (int peer = 0; peer < group.size; peer++) {
        expect(inputs.tensors[peer], 100 * group.rank + peer, 1);
        expect(outputs.tensors[peer], 100 * peer + group.rank, 1);
    }
}

static void transfer(struct team group, float *data, int from, int to, int tag) {
    ucc_coll_args_t args = bcast_args(data, N, UCC_DT_FLOAT32, from);
    args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
    args.active_set.start = from, args.active_set.stride = to - from, args.active_set.size = 2;
    args.tag = tag;
    enqueue(group, args);
}

/* Round a ring: twice with one tag, which keeps its order, and once with another, which is received first. */
static void send_and_receive(struct team group) {
    static const int tags[] = {0, 0, 9}, receive_order[] = {2, 0, 1};
    int me = group.rank, next = (me + 1) % group.size, previous = (me + group.size - 1) % group.size;
    float *sent[3], *received[3];
    for (int i = 0; i < 3; i++) transfer(group, sent[i] = tensor(10 * me + i), me, next, tags[i]);
    for (int i = 0; i < 3; i++) transfer(group, received[receive_order[i]] = tensor(-99), previous, me, tags[receive_order[i]]);
    synchronize();
    for (int i = 0; i < 3; i++) expect(sent[i], 10 * me + i, 1), expect(received[i], 10 * previous + i, 1);

    if (me > 1) return; /* The others must not fall out of step. */
    float *data = tensor(me);
    transfer(group, data, 1, 0, 0), synchronize();
    expect(data, 1, 1);
}

static void train(struct team group) {
    allreduce_many_at_once(group);
    send_and_receive(group);
    reduce_and_broadcast(group);
    gather_lists(group, UCC_COLL_TYPE_ALLGATHERV);
    gather_lists(group, UCC_COLL_TYPE_GATHERV);
    scatter_list(group);
    exchange_lists(group);
    average_halves(group);
    collective(group, coll_args(UCC_COLL_TYPE_BARRIER, 0));
}

/* Set-up. */

static void init_library(void) {
    ucc_lib_config_h config;
    ucc_lib_params_t params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_MULTIPLE};
    ucc_lib_attr_t attr = {.mask = UCC_LIB_ATTR_FIELD_THREAD_MODE};
    OK(ucc_lib_config_read("TORCH", NULL, &config));
    OK(ucc_init(&params, config, &lib));
    ucc_lib_config_release(config);
    OK(ucc_lib_get_attr(lib, &attr));
    EQUAL(attr.thread_mode, UCC_THREAD_MULTIPLE);
}

static void create_context(struct oob *store) {
    char size[16];
    ucc_context_config_h config;
    ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_TYPE | UCC_CONTEXT_PARAM_FIELD_OOB,
                                   .type = UCC_CONTEXT_SHARED, .oob = oob_open(store)};
    snprintf(size, sizeof size, "%d", ranks);
    OK(ucc_context_config_read(lib, NULL, &config));
    OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", size));
    OK(ucc_context_create(lib, &params, config, &context));
    ucc_context_config_release(config);
}

static struct team new_group(struct oob *store) {
    ucc_team_params_t params = team_params(store->rank);
    params.mask |= UCC_TEAM_PARAM_FIELD_OOB;
    params.oob = oob_open(store);
    struct team group = open_team(context, params, store->size);
    oob_close(store);
    return group;
}

CASE(pytorch_process_group, 4) {
    struct oob store = {.rank = rank, .size = ranks, .store_like = true};
    struct oob half_store = {.channel = 1 + rank % 2, .rank = rank / 2, .size = ranks / 2, .store_like = true};
    struct oob reversed_store = {.channel = 3, .rank = ranks - 1 - rank, .size = ranks, .store_like = true};
    pthread_t thread;
    init_library();
    create_context(&store);
    OK(pthread_create(&thread, NULL, drain_queue, NULL));
    struct team groups[3];
    groups[0] = new_group(&store), groups[1] = new_group(&half_store), groups[2] = new_group(&reversed_store);
    for (int step = 0; step < 15; step++) train(groups[step % 3]);
    for (int i = 0; i < 3; i++) close_team(groups[i]);
    stopping = true;
    OK(pthread_join(thread, NULL));
    close_context(context, &store);
    OK(ucc_finalize(lib));
}
