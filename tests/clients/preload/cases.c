/* MPI programs for the preloaded library: `cases NAME`. Each checks its own results. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "../mpi/checks.h"
#include "memory.h"

#if OPEN_MPI && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init
#define MPI_Bcast_init MPIX_Bcast_init
#endif

static MPI_Datatype column_of(int rows, int columns, MPI_Datatype element, int element_bytes) {
    MPI_Datatype strided, column;
    MPI_Type_vector(rows, 1, columns, element, &strided);
    MPI_Type_create_resized(strided, 0, element_bytes, &column);
    MPI_Type_free(&strided);
    MPI_Type_commit(&column);
    return column;
}

static void basics(void) {
    int matrix[2 * ranks], mine[] = {rank, ranks + rank}, level, before = 0;
    struct { double value; int index; } best = {rank == 1, rank};
    MPI_Request request;
    MPI_Query_thread(&level);
    CHECK(level == MPI_THREAD_SINGLE);
    check_sum(WORLD);
    MPI_Datatype column = column_of(2, ranks, MPI_INT, sizeof(int));
    MPI_Iallgather(mine, 2, MPI_INT, matrix, 1, column, WORLD, &request);
    MPI_Type_free(&column);
    MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    MPI_Exscan(&rank, &before, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2 * ranks; i++) CHECK(matrix[i] == i);
    CHECK(best.index == 1 && (!rank || before == rank * (rank - 1) / 2));
}

static void persistent_sum(void) {
    enum { COUNT = 1 << 18, STARTS = 1000 };
    static int in[COUNT], out[COUNT];
    MPI_Request request;
    MPI_Allreduce_init(in, out, COUNT, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    for (int start = 0; start < STARTS; start++) {
        for (int i = 0; i < COUNT; i++) in[i] = start + i + rank;
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < COUNT; i++) CHECK(out[i] == ranks * (start + i) + rank_sum());
    }
    MPI_Request_free(&request);
}

/* Small calls come again with other buffers, and a datatype's handle with another meaning. */
static void repeated_calls(void) {
    int values[40][4], sums[40][4];
    for (int call = 0; call < 40; call++) {
        int *in = values[call], *out = call % 3 ? sums[call] : in, width = 1 + call % 2;
        for (int i = 0; i < 4; i++) in[i] = call + i + rank, sums[call][i] = -1;
        MPI_Allreduce(out == in ? MPI_IN_PLACE : in, out, 1 + call / 10, MPI_INT, call % 5 ? MPI_SUM : MPI_MIN, WORLD);
        for (int i = 0; i <= call / 10; i++) CHECK(out[i] == (call % 5 ? ranks * (call + i) + rank_sum() : call + i));

        int pair[] = {rank, rank};
        MPI_Datatype datatype;
        MPI_Type_contiguous(width, MPI_INT, &datatype);
        MPI_Type_commit(&datatype);
        MPI_Bcast(pair, 1, datatype, 0, WORLD);
        MPI_Type_free(&datatype);
        CHECK(pair[0] == 0 && pair[1] == (width == 2 ? 0 : rank));
        pair[0] = rank;
        MPI_Bcast(pair, 1, MPI_INT, call % ranks, WORLD);
        CHECK(pair[0] == call % ranks);
    }
}

/* Calls that differ only in their buffers, or in nothing, while one rank after the other falls behind. */
static void repeated_with_a_late_rank(void) {
    int values[3], sums[3];
    for (int call = 0; call < 600; call++) {
        int *in = &values[call / 2 % 3], *out = &sums[call / 5 % 3];
        if (call % 100 == 1 && rank == call / 100 % ranks) usleep(5000);
        *in = call + rank, *out = -1;
        MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, 0, WORLD);
        CHECK(*out == (rank == 0 ? ranks * call + rank_sum() : -1));
    }
}

/* The same with messages that fill a chunk, which the root writes once for all. */
static void repeated_long_calls(void) {
    enum { LEN = 16384 };
    static int values[2][LEN], sums[LEN];
    for (int call = 0; call < 200; call++) {
        int *in = values[call / 3 % 2], root = call / 50 % ranks, len = call % 2 ? LEN : 1000;
        if (call % 50 == 1 && rank == (root + 1) % ranks) usleep(5000);
        for (int i = 0; i < len; i++) in[i] = rank == root ? call + i : -1;
        MPI_Bcast(in, len, MPI_INT, root, WORLD);
        for (int i = 0; i < len; i++) CHECK(in[i] == call + i);
        if (call % 10 > 1) continue;
        MPI_Allreduce(in, sums, len, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < len; i++) CHECK(sums[i] == ranks * (call + i));
    }
}

/* The buffers stay the same, and only a datatype or a displacement changes. */
static void repeated_alltoallw(void) {
    int in[8 * ranks], out[8 * ranks], ones[ranks], starts[ranks];
    MPI_Datatype datatypes[ranks];
    for (int round = 0; round < 4; round++) {
        int stride = 2 + round % 2;
        MPI_Datatype column = column_of(2, stride, MPI_INT, sizeof(int));
        for (int call = 0; call < 4; call++) {
            int first = call / 2;
            for (int i = 0; i < 8 * ranks; i++) in[i] = 100 * rank + call + i % 8, out[i] = -1;
            for (int peer = 0; peer < ranks; peer++) ones[peer] = 1, starts[peer] = (8 * peer + first) * sizeof(int), datatypes[peer] = column;
            MPI_Alltoallw(in, ones, starts, datatypes, out, ones, starts, datatypes, WORLD);
            for (int i = 0; i < 8 * ranks; i++) CHECK(out[i] == (i % 8 == first || i % 8 == first + stride ? i / 8 * 100 + call + i % 8 : -1));
        }
        MPI_Type_free(&column);
    }
}

static int handled;

static void count_error(MPI_Comm *comm, int *code, ...) {
    (void)comm, (void)code;
    handled++;
}

static int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static void errors(void) {
    int value = 0, pair[2] = {0};
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    check_sum(comm);
    CHECK(class_of(MPI_Bcast(&value, 1, MPI_INT, ranks, comm)) == MPI_ERR_ROOT);
    CHECK(class_of(MPI_Bcast(&value, -1, MPI_INT, 0, comm)) == MPI_ERR_COUNT);
    CHECK(class_of(MPI_Bcast(&value, 1, MPI_DATATYPE_NULL, 0, comm)) == MPI_ERR_TYPE);
    CHECK(class_of(MPI_Allreduce(NULL, &value, 1, MPI_INT, MPI_SUM, comm)) == MPI_ERR_BUFFER);
    CHECK(class_of(MPI_Neighbor_allgather(&value, 1, MPI_INT, pair, 1, MPI_INT, comm)) == MPI_ERR_TOPOLOGY);
    CHECK(class_of(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, (MPI_Op)0, comm)) == MPI_ERR_OP);
    CHECK(handled == 6);
    check_sum(comm);

    MPI_Request request;
    MPI_Status status;
    int code = MPI_Iallreduce(MPI_IN_PLACE, pair, 1 + !rank, MPI_INT, MPI_SUM, comm, &request);
    if (!code) CHECK(class_of(MPI_Waitall(1, &request, &status)) == MPI_ERR_IN_STATUS && status.MPI_ERROR);
    CHECK(handled == 7);

    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    code = MPI_Iallreduce(MPI_IN_PLACE, pair, 1 + !rank, MPI_INT, MPI_SUM, comm, &request);
    MPI_Comm_free(&comm);
    CHECK(code || MPI_Wait(&request, MPI_STATUS_IGNORE));
    check_sum(WORLD);
}

/* Rank 0 sends what nobody takes, and an MPI cannot cancel a send. */
static void large_mismatch(void) {
    static int data[2][1 << 20];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int code = MPI_Alltoall(data[0], (rank ? 20000 : 30000), MPI_INT, data[1], (rank ? 20000 : 30000), MPI_INT, comm);
    CHECK(code != MPI_SUCCESS && MPI_Barrier(comm) != MPI_SUCCESS);
    MPI_Comm_free(&comm);
    check_sum(WORLD);
}

/* More messages than the transport has tags, which their receivers start in the opposite order. */
static void many_messages(void) {
    enum { CALLS = 1300, COUNT = 2100 };
    static int data[CALLS][COUNT];
    static MPI_Request requests[CALLS];
    for (int call = 0; call < CALLS; call++) {
        for (int i = 0; i < COUNT; i++) data[call][i] = rank ? -1 : call + i;
        MPI_Bcast_init(data[call], COUNT, MPI_INT, 0, WORLD, MPI_INFO_NULL, &requests[call]);
    }
    if (rank) usleep(200000);
    for (int call = 0; call < CALLS; call++) MPI_Start(&requests[rank ? CALLS - 1 - call : call]);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    for (int call = 0; call < CALLS; call++) {
        for (int i = 0; i < COUNT; i++) CHECK(data[call][i] == call + i);
        MPI_Request_free(&requests[call]);
    }
}

/* The messages arrive before their receiver looks for them. */
static void root_runs_ahead(void) {
    if (rank) usleep(200000);
    for (int call = 0, value; call < 500; call++) {
        value = rank ? -1 : call;
        MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
        CHECK(value == call);
    }
}

static void intercommunicator(void) {
    int sum = 0, ones[] = {1, 1}, sums[2];
    MPI_Comm half, bridge, merged;
    MPI_Comm_split(WORLD, rank > 0, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, !rank, 5, &bridge);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, bridge);
    MPI_Allreduce(ones, sums, 2, MPI_INT, MPI_SUM, bridge);
    CHECK(sum == (rank ? 0 : rank_sum()));
    MPI_Intercomm_merge(bridge, rank > 0, &merged);
    check_sum(merged);
}

static void *use_late(void *comm) {
    usleep(100000);
    check_sum(*(MPI_Comm *)comm);
    return NULL;
}

static void threads_use_duplicates_in_different_orders(void) {
    int sum = 0, value = rank % 2 ? 1 : 100;
    MPI_Comm copies[2];
    pthread_t thread;
    MPI_Comm_dup(WORLD, &copies[0]);
    MPI_Comm_dup(WORLD, &copies[1]);
    if (rank % 2) pthread_create(&thread, NULL, use_late, &copies[0]);
    else check_sum(copies[0]);
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, copies[1]);
    if (rank % 2) pthread_join(thread, NULL);
    CHECK(sum == ranks / 2 + (ranks + 1) / 2 * 100);
}

static void take_larger(void *in, void *in_and_out, int *count, MPI_Datatype *datatype) {
    (void)datatype;
    float *left = in, *right = in_and_out;
    for (int i = 0; i < *count; i++) right[i] = left[i] > right[i] ? left[i] : right[i];
}

static void threads_free_what_a_running_call_uses(void) {
    float value = rank;
    MPI_Comm comm;
    MPI_Datatype datatype;
    MPI_Op op;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_contiguous(1, MPI_FLOAT, &datatype);
    MPI_Type_commit(&datatype);
    MPI_Op_create(take_larger, 1, &op);
    usleep(20000 * rank);
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, datatype, op, comm, &request);
    MPI_Op_free(&op);
    MPI_Type_free(&datatype);
    MPI_Comm_free(&comm);
    CHECK(op == MPI_OP_NULL && datatype == MPI_DATATYPE_NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == ranks - 1);
}

/* Even ranks have their buffers on the GPU. */
static void gpu(void) {
    enum { ROWS = 3000 };
    float *host = host_floats(ROWS * ranks);
    if (rank % 2 == 0) use_gpu();
    float *mine = floats(ROWS), *matrix = floats(ROWS * ranks);
    MPI_Op op;
    MPI_Op_create(take_larger, 1, &op);
    for (int row = 0; row < ROWS; row++) host[row] = row * ranks + rank;
    copy(mine, host, ROWS);

    MPI_Allgather(mine, ROWS, MPI_FLOAT, matrix, 1, column_of(ROWS, ranks, MPI_FLOAT, sizeof(float)), WORLD);
    copy(host, matrix, ROWS * ranks);
    for (int i = 0; i < ROWS * ranks; i++) CHECK(host[i] == i);

    MPI_Allreduce(mine, matrix, ROWS, MPI_FLOAT, MPI_SUM, WORLD);
    MPI_Allreduce(mine, matrix + ROWS, ROWS, MPI_FLOAT, op, WORLD);
    copy(host, matrix, 2 * ROWS);
    for (int row = 0; row < ROWS; row++)
        CHECK(host[row] == row * ranks * ranks + rank_sum() && host[ROWS + row] == (row + 1) * ranks - 1);
}

/* Rank 0's calls must move while it is blocked in the MPI, since rank 1 sends only after they have ended there. */
static void gpu_in_the_background(void) {
    enum { COUNT = 30000 };
    float *host = host_floats(2 * COUNT);
    MPI_Request requests[2];
    if (rank % 2 == 0) use_gpu();
    float *mine = floats(COUNT), *sums = floats(COUNT), *spaced = floats(2 * COUNT);
    MPI_Datatype every_other = column_of(COUNT, 2, MPI_FLOAT, sizeof(float));
    MPI_Allreduce_init(mine, sums, COUNT, MPI_FLOAT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[0]);
    for (int start = 0; start < 3; start++) {
        for (int i = 0; i < 2 * COUNT; i++) host[i] = start + i + rank;
        copy(mine, host, COUNT), copy(spaced, host, 2 * COUNT);
        MPI_Start(&requests[0]);
        MPI_Ibcast(spaced, 1, every_other, start % ranks, WORLD, &requests[1]);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        copy(host, sums, COUNT);
        for (int i = 0; i < COUNT; i++) CHECK(host[i] == ranks * (start + i) + rank_sum());
        copy(host, spaced, 2 * COUNT);
        for (int i = 0; i < 2 * COUNT; i++) CHECK(host[i] == start + i + (i % 2 ? rank : start % ranks));
    }
    MPI_Request_free(&requests[0]);
}

/* Four floats with absolute addresses go round a ring: the first two are sent, and the others received. */
static void exchange_from_bottom(float *places[4]) {
    MPI_Comm ring;
    MPI_Aint addresses[4];
    MPI_Datatype datatypes[] = {MPI_FLOAT, MPI_FLOAT};
    int ones[] = {1, 1};
    MPI_Cart_create(WORLD, 1, &ranks, ones, 0, &ring);
    for (int i = 0; i < 4; i++) MPI_Get_address(places[i], &addresses[i]);
    MPI_Neighbor_alltoallw(MPI_BOTTOM, ones, addresses, datatypes, MPI_BOTTOM, ones, addresses + 2, datatypes, ring);
}

static void blocks_on_the_heap_and_the_stack(void) {
    float *heap = host_floats(2), stack[] = {rank + 100, -1};
    heap[0] = rank;
    exchange_from_bottom((float *[]){heap, stack, heap + 1, stack + 1});
    CHECK(heap[1] == (rank + ranks - 1) % ranks + 100 && stack[1] == (rank + 1) % ranks);
}

static void blocks_on_the_host_and_a_gpu(void) {
    float host[] = {rank, rank + 100, -1}, received;
    use_gpu();
    float *device = floats(2);
    copy(device, host + 1, 1);
    exchange_from_bottom((float *[]){host, device, device + 1, host + 2});
    copy(&received, device + 1, 1);
    CHECK(received == (rank + ranks - 1) % ranks + 100 && host[2] == (rank + 1) % ranks);
}

static void late_non_blocking(void) {
    int sum = 1;
    MPI_Request request;
    usleep(100000 * rank);
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sum == ranks && request == MPI_REQUEST_NULL);
}

static MPI_Comm named_copy(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_name(comm, "solver");
    return comm;
}

__attribute__((noinline)) static void share_residual(MPI_Comm comm, int count) {
    double values[2] = {0};
    CHECK(!MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_MAX, comm));
}

static void mismatch(void) { share_residual(named_copy(), 1 + (rank == 2)); }

/* The call that disagrees repeats one from another place. */
static void repeated_mismatch(void) {
    MPI_Comm comm = named_copy();
    double values[2] = {0};
    for (int call = 0; call < 3; call++) MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_DOUBLE, MPI_MAX, comm);
    for (int call = 0; call < 3; call++) MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_DOUBLE, MPI_MAX, comm);
    share_residual(comm, 1 + (rank == 2));
}

/* Until there is a file named `go`. */
static void stuck(void) {
    MPI_Comm comm = named_copy();
    MPI_Barrier(comm);
    while (rank == 1 && access("go", F_OK)) usleep(10000);
    share_residual(comm, 1);
}

static int large_bcast(MPI_Comm comm) {
    static int data[1 << 21];
    return MPI_Bcast(data, sizeof data / sizeof *data, MPI_INT, 0, comm);
}

/* The last rank never takes what it is offered. */
static void absent_for_good(void) {
    check_sum(WORLD);
    if (rank == ranks - 1) pause();
    large_bcast(WORLD);
    MPI_Barrier(WORLD);
}

static void absent_with_errors_abort(void) {
#ifdef MPI_ERRORS_ABORT
    static int data[2][3 * 30000];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ABORT);
    check_sum(WORLD);
    if (rank == ranks - 1) pause();
    MPI_Alltoall(data[0], 30000, MPI_INT, data[1], 30000, MPI_INT, WORLD);
#endif
}

/* Its next call lets the others have their buffers back. */
static void absent_for_a_while(void) {
    MPI_Comm comm = named_copy();
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    check_sum(comm);
    if (rank == ranks - 1) sleep(3);
    CHECK(large_bcast(comm) != MPI_SUCCESS || MPI_Barrier(comm) != MPI_SUCCESS);
    check_sum(WORLD);
}

static void killed(void) {
    check_sum(WORLD);
    if (rank == ranks - 1) usleep(200000), raise(SIGKILL);
    large_bcast(WORLD);
    MPI_Barrier(WORLD);
}

static void one_slow_site(void) {
    MPI_Comm comm = named_copy();
    for (int step = 0; step < 5; step++) {
        MPI_Barrier(comm);
        if (rank == 1) usleep(100000);
        share_residual(comm, 1);
    }
}

#define CASE(name) {#name, name}
static const struct { const char *name; void (*run)(void); } cases[] = {
    CASE(basics), CASE(repeated_calls), CASE(repeated_alltoallw), CASE(persistent_sum), CASE(errors), CASE(large_mismatch),
    CASE(many_messages), CASE(root_runs_ahead), CASE(intercommunicator), CASE(threads_use_duplicates_in_different_orders),
    CASE(threads_free_what_a_running_call_uses), CASE(gpu), CASE(mismatch), CASE(stuck), CASE(one_slow_site),
    CASE(blocks_on_the_heap_and_the_stack), CASE(blocks_on_the_host_and_a_gpu), CASE(late_non_blocking),
    CASE(gpu_in_the_background), CASE(absent_for_good), CASE(absent_for_a_while), CASE(killed),
    CASE(absent_with_errors_abort), CASE(repeated_with_a_late_rank), CASE(repeated_mismatch), CASE(repeated_long_calls),
};

int main(int argc, char **argv) {
    int provided, runs = 0;
    if (strncmp(argv[1], "threads", 7)) MPI_Init(&argc, &argv);
    else MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    for (int word = 1; word < argc; word++)
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            if (!strcmp(argv[word], cases[i].name)) cases[i].run(), runs++;
    CHECK(runs == argc - 1);
    return MPI_Finalize();
}
