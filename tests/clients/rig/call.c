#include "call.h"

#define T(name) UCC_COLL_TYPE_##name
enum {
    GATHERS = T(ALLGATHER) | T(ALLGATHERV) | T(GATHER) | T(GATHERV),
    SCATTERS = T(SCATTER) | T(SCATTERV),
    EXCHANGES = T(ALLTOALL) | T(ALLTOALLV),
    REDUCES = T(ALLREDUCE) | T(REDUCE),
    REDUCE_SCATTERS = T(REDUCE_SCATTER) | T(REDUCE_SCATTERV),
    TO_ROOT = T(GATHER) | T(GATHERV) | T(REDUCE),
    ROOTED = TO_ROOT | SCATTERS | T(BCAST) | T(FANIN) | T(FANOUT),
    GAPPED = T(ALLGATHERV) | T(GATHERV) | T(SCATTERV) | T(ALLTOALLV),
    UNEVEN = GAPPED | T(REDUCE_SCATTERV),
};
enum { POISON = -1, UNSPECIFIED = -2 };

static bool is_root(const struct call *call) { return call->team.rank == call->root; }

/* Sets counts and offsets, and returns the length of a buffer that has a block for each rank. */
static int lay_out(struct call *call) {
    int size = call->team.size, length = 0;
    int shift = call->type == T(ALLTOALLV) ? call->team.rank : 1; /* symmetric, as in place demands */
    for (int step = 0; step < size; step++) {
        int peer = call->type & GAPPED ? size - 1 - step : step;
        length += call->type & GAPPED && call->count;
        call->offsets[peer] = length;
        length += call->counts[peer] = call->count * (call->type & UNEVEN ? (peer + shift) % 3 : 1);
    }
    return length;
}

static void *allocate(struct buffer *buffer, int length) {
    *buffer = (struct buffer){guarded(length * sizeof(int32_t)), malloc(length * sizeof(int32_t)), length};
    return buffer->data;
}

#define PLAIN(side, length) (call->args.side.info = host(allocate(&call->side, length), length, UCC_DT_INT32))
#define VECTOR(side, length, offsets) \
    (call->args.side.info_v = host_v(allocate(&call->side, length), call->counts, offsets, UCC_DT_INT32))
#define BLOCKS(side) (call->type & GAPPED ? (void)VECTOR(side, all, call->offsets) : (void)PLAIN(side, all))

static void describe_buffers(struct call *call) {
    int type = call->type, all = lay_out(call), own = call->counts[call->team.rank];
    bool receives = !(type & TO_ROOT) || is_root(call);
    if (type == T(BCAST)) PLAIN(src, own);
    if (type & (GATHERS | REDUCES) && !call->in_place) PLAIN(src, own);
    if (type & (EXCHANGES | REDUCE_SCATTERS) && !call->in_place) BLOCKS(src);
    if (type & SCATTERS && is_root(call)) BLOCKS(src);

    if (type & (GATHERS | EXCHANGES) && receives) BLOCKS(dst);
    if (type & REDUCES && receives) PLAIN(dst, own);
    if (type & SCATTERS && !call->in_place) PLAIN(dst, own);
    if (type == T(REDUCE_SCATTER)) PLAIN(dst, call->in_place ? all : own);
    if (type == T(REDUCE_SCATTERV)) VECTOR(dst, call->in_place ? all : own, NULL);
}

struct call *new_call(struct team team, ucc_coll_type_t type, int count, int root, bool in_place) {
    struct call *call = malloc(sizeof *call);
    *call = (struct call){.team = team, .type = type, .count = count, .root = root};
    call->in_place = in_place && (type & (TO_ROOT | SCATTERS) ? is_root(call) : !(type & (ROOTED | T(BARRIER))));
    call->args = coll_args(type, call->in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0);
    if (type & ROOTED) call->args.root = root;
    if (type & (REDUCES | REDUCE_SCATTERS)) call->args.op = UCC_OP_SUM;
    describe_buffers(call);
    return call;
}

static void release(struct buffer buffer) {
    free_guarded(buffer.data, buffer.length * sizeof(int32_t));
    free(buffer.expected);
}

void free_call(struct call *call) {
    release(call->src);
    release(call->dst);
    free(call);
}

/* Element i of the block that one rank sends to another. Small enough to add up without overflow. */
static int32_t element(int round, int from, int to, int i) { return (round * 7919 + from * 104729 + to * 611953 + i) & 0xffffff; }

static void write_block(int32_t *block, int count, int round, int from, int to) {
    for (int i = 0; i < count; i++) block[i] = element(round, from, to, i);
}

static void write_sum(int32_t *block, int count, int round, int size, int to) {
    for (int i = 0; i < count; i++) {
        block[i] = 0;
        for (int from = 0; from < size; from++) block[i] += element(round, from, to, i);
    }
}

static void write_inputs(struct call *call, int round) {
    int type = call->type, me = call->team.rank;
    int32_t *input = call->in_place && !(type & SCATTERS) ? call->dst.data : call->src.data;
    if (type & GATHERS && call->in_place) input += call->offsets[me];
    if (type & (GATHERS | REDUCES) || (type == T(BCAST) && is_root(call))) write_block(input, call->counts[me], round, me, 0);
    if (type & (EXCHANGES | REDUCE_SCATTERS) || (type & SCATTERS && is_root(call)))
        for (int to = 0; to < call->team.size; to++) write_block(input + call->offsets[to], call->counts[to], round, me, to);
}

static void write_answer(struct call *call, int round) {
    int type = call->type, me = call->team.rank, own = call->counts[me];
    int32_t *answer = call->dst.expected;
    if (type == T(BCAST)) write_block(call->src.expected, own, round, call->root, 0);
    if (!call->dst.length) return;
    if (type & SCATTERS) write_block(answer, own, round, call->root, me);
    if (type & REDUCES) write_sum(answer, own, round, call->team.size, 0);
    if (type & REDUCE_SCATTERS) { /* In place, the result stays in the rank's own block, unlike MPI's. */
        for (int i = 0; i < call->dst.length; i++) answer[i] = UNSPECIFIED;
        write_sum(answer + (call->in_place ? call->offsets[me] : 0), own, round, call->team.size, me);
    }
    for (int from = 0; type & (GATHERS | EXCHANGES) && from < call->team.size; from++)
        write_block(answer + call->offsets[from], call->counts[from], round, from, type & GATHERS ? 0 : me);
}

void fill(struct call *call, int round) {
    struct buffer *both[] = {&call->src, &call->dst};
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < both[side]->length; i++) both[side]->data[i] = POISON;
    write_inputs(call, round);
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < both[side]->length; i++) both[side]->expected[i] = both[side]->data[i];
    write_answer(call, round);
}

static void verify_buffer(const struct call *call, const struct buffer *buffer, const char *name) {
    for (int i = 0; i < buffer->length; i++)
        if (buffer->data[i] != buffer->expected[i] && buffer->expected[i] != UNSPECIFIED)
            FAIL("collective %#x, count %d, root %d, in place %d: %s[%d] is %d, not %d", call->type, call->count, call->root,
                 call->in_place, name, i, buffer->data[i], buffer->expected[i]);
}

void verify(const struct call *call) {
    verify_buffer(call, &call->src, "src");
    verify_buffer(call, &call->dst, "dst");
}

void begin(struct call *call, int round) {
    fill(call, round);
    ucc_status_t status = ucc_collective_init(&call->args, &call->request, call->team.handle);
    if (status) FAIL("collective %#x, count %d, in place %d: init gave %d", call->type, call->count, call->in_place, status);
    OK(ucc_collective_post(call->request));
}

void finish(struct call *call) {
    OK(wait_for(call->team, call->request));
    verify(call);
    OK(ucc_collective_finalize(call->request));
    free_call(call);
}

void perform(struct call *call) {
    begin(call, call->count + call->root);
    finish(call);
}

void exercise(struct team team) {
    perform(new_call(team, T(ALLREDUCE), 5, 0, false));
    perform(new_call(team, T(ALLGATHER), 3, 0, false));
    perform(new_call(team, T(BCAST), 20000, team.size - 1, false));
}
