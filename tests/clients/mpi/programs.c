/* Valid MPI programs that reach a library's weak spots through Open MPI: `programs NAME`. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "checks.h"

enum { MAX_RANKS = 24 };

static void empty_nonblocking(void) {
    int zeros[MAX_RANKS] = {0}, unused[2] = {0};
    MPI_Request requests[5];
    MPI_Iallgather(unused, 0, MPI_INT, unused + 1, 0, MPI_INT, WORLD, &requests[0]);
    MPI_Ialltoall(unused, 0, MPI_INT, unused + 1, 0, MPI_INT, WORLD, &requests[1]);
    MPI_Ialltoallv(unused, zeros, zeros, MPI_INT, unused + 1, zeros, zeros, MPI_INT, WORLD, &requests[2]);
    MPI_Igatherv(unused, 0, MPI_INT, unused + 1, zeros, zeros, MPI_INT, 0, WORLD, &requests[3]);
    MPI_Iallreduce(unused, unused + 1, 0, MPI_INT, MPI_SUM, WORLD, &requests[4]);
    MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
    check_sum(WORLD);
}

static void ignored_arguments(void) {
    enum { ROOT = 4, COUNT = 1 << 20 };
    static int in[COUNT], out[COUNT];
    int all[MAX_RANKS], mine = 10 * rank, root = rank == ROOT;
    all[rank] = rank;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, 1, MPI_INT, WORLD);
    for (int i = 0; i < ranks; i++) CHECK(all[i] == i);

    all[rank] = mine;
    if (root) MPI_Gather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, 1, MPI_INT, ROOT, WORLD);
    else MPI_Gather(&mine, 1, MPI_INT, NULL, -21, MPI_DATATYPE_NULL, ROOT, WORLD);
    for (int i = 0; root && i < ranks; i++) CHECK(all[i]++ == 10 * i);

    if (root) MPI_Scatter(all, 1, MPI_INT, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, ROOT, WORLD);
    else MPI_Scatter(NULL, 0, MPI_DATATYPE_NULL, &mine, 1, MPI_INT, ROOT, WORLD);
    CHECK(root || mine == 10 * rank + 1);

    for (int i = 0; i < COUNT; i++) in[i] = rank + i;
    MPI_Reduce(in, root ? out : NULL, COUNT, MPI_INT, MPI_SUM, ROOT, WORLD);
    for (int i = 0; root && i < COUNT; i++) CHECK(out[i] == rank_sum() + ranks * i);
}

/* MPI wants each result at the start of the buffer, unlike UCC. */
static void in_place_reduce_scatter(void) {
    int counts[] = {5, 0, 2}, offsets[] = {0, 5, 5};
    float data[3000];
    for (int i = 0; i < 3000; i++) data[i] = rank + i;
    MPI_Reduce_scatter_block(MPI_IN_PLACE, data, 1000, MPI_FLOAT, MPI_SUM, WORLD);
    for (int i = 0; i < 1000; i++) CHECK(data[i] == rank_sum() + ranks * (1000 * rank + i));
    for (int i = 0; i < 7; i++) data[i] = rank + i;
    MPI_Reduce_scatter(MPI_IN_PLACE, data, counts, MPI_FLOAT, MPI_SUM, WORLD);
    for (int i = 0; i < counts[rank]; i++) CHECK(data[i] == rank_sum() + ranks * (offsets[rank] + i));
    check_sum(WORLD);
}

static void negative_displacements(void) {
    int all[MAX_RANKS], ones[MAX_RANKS], offsets[MAX_RANKS];
    for (int i = 0; i < ranks; i++) ones[i] = 1, offsets[i] = -i;
    MPI_Allgatherv(&rank, 1, MPI_INT, all + ranks - 1, ones, offsets, MPI_INT, WORLD);
    for (int i = 0; i < ranks; i++) CHECK(all[ranks - 1 - i] == i);
}

/* Rank 0 finishes its duplicate, whose team is made inside progress, before it lets rank 1 wait for its own. */
static void nonblocking_duplicate(void) {
    for (int round = 0; round < 20; round++) {
        MPI_Comm copy, half;
        MPI_Request request;
        MPI_Comm_idup(WORLD, &copy, &request);
        if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        MPI_Comm_split(copy, rank % 2, -rank, &half);
        check_sum(copy), check_sum(half);
        MPI_Comm_free(&copy), MPI_Comm_free(&half);
    }
}

/* Open MPI keeps a derived type to itself, so the root never enters the library and the others wait for it. */
static void derived_type_at_the_root(void) {
    int data[8] = {0};
    MPI_Datatype every_other;
    MPI_Type_vector(4, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    check_sum(WORLD);
    MPI_Bcast(data, rank ? 4 : 1, rank ? MPI_INT : every_other, 0, WORLD);
    if (!rank) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
}

/* Open MPI keeps the root's derived type to itself, so the other ranks' calls must be declined too. */
static void scatter_columns(void) {
    int matrix[4 * MAX_RANKS], column[4];
    MPI_Datatype strided, type;
    MPI_Type_vector(4, 1, ranks, MPI_INT, &strided);
    MPI_Type_create_resized(strided, 0, sizeof(int), &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < 4 * ranks; i++) matrix[i] = i;
    MPI_Scatter(matrix, 1, type, column, 4, MPI_INT, 0, WORLD);
    for (int i = 0; i < 4; i++) CHECK(column[i] == i * ranks + rank);
    check_sum(WORLD);
}

/* The ranks take turns to be late, so that each has to wait. */
static void turns(void) {
    enum { COUNT = 1 << 20 };
    static int data[COUNT];
    for (int late = 0; late < 3; late++) {
        for (double until = MPI_Wtime() + 0.3; rank == late % ranks && MPI_Wtime() < until;) usleep(5000);
        data[COUNT - 1] = 1;
        MPI_Allreduce(MPI_IN_PLACE, data, COUNT, MPI_INT, MPI_SUM, WORLD);
        CHECK(data[COUNT - 1] == ranks);
    }
}

static void many_large_communicators(void) {
    enum { COMMUNICATORS = 50, COUNT = 4 << 20, SAMPLE = 1021 };
    static int in[COUNT], out[COUNT];
    MPI_Comm comms[COMMUNICATORS];
    for (int round = 0; round < COMMUNICATORS; round++) {
        MPI_Comm_dup(WORLD, &comms[round]);
        for (int i = round; i < COUNT; i += SAMPLE) in[i] = rank + i;
        MPI_Allreduce(in, out, COUNT, MPI_INT, MPI_SUM, comms[round]);
        for (int i = round; i < COUNT; i += SAMPLE) CHECK(out[i] == rank_sum() + ranks * i);
    }
    for (int round = 0; round < COMMUNICATORS; round++) MPI_Comm_free(&comms[round]);
}

static void many_outstanding_calls(void) {
    enum { CALLS = 200000 };
    static int in[CALLS], out[CALLS];
    static MPI_Request requests[CALLS];
    if (rank) sleep(1);
    for (int i = 0; i < CALLS; i++) {
        in[i] = i;
        MPI_Iallreduce(&in[i], &out[i], 1, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    }
    for (int i = 0; i < CALLS; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK(out[i] == i * ranks);
    }
}

/* The last rank has no descriptor to spare while the others wait for it. */
static void descriptor_spike(void) {
    int held[1024], count = 0;
    check_sum(WORLD);
    if (rank == ranks - 1) {
        while (count < 1024 && (held[count] = open("/dev/null", O_RDONLY)) >= 0) count++;
        CHECK(count < 1024);
        sleep(3);
        while (count) close(held[--count]);
    }
    check_sum(WORLD);
    turns();
}

static void all_wait_for_the_root(void) {
    int value = rank;
    if (rank == 0) sleep(3);
    MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
    CHECK(value == 0);
    check_sum(WORLD);
}

/* World rank 3, the second of its row and of its column, stays away until the file "go" exists. */
static void stuck_in_a_grid(void) {
    MPI_Comm row, column;
    MPI_Comm_split(WORLD, rank / 2, rank, &row);
    MPI_Comm_split(WORLD, rank % 2, rank, &column);
    if (rank == 3) {
        printf("stuck: pid %d\n", getpid());
        fflush(stdout);
        while (access("go", F_OK)) usleep(10000);
    }
    check_sum(row);
    check_sum(column);
}

/* The root starts all its broadcasts while the other rank takes them one by one. */
static void posted_far_ahead(void) {
    enum { CALLS = 3000, COUNT = 1 << 17 };
    static MPI_Request requests[CALLS];
    static int data[COUNT];
    for (int i = 0; i < CALLS; i++) {
        data[COUNT - 1] = rank == 0;
        MPI_Ibcast(data, COUNT, MPI_INT, 0, WORLD, &requests[i]);
        if (rank > 0) MPI_Wait(&requests[i], MPI_STATUS_IGNORE), usleep(50);
        CHECK(data[COUNT - 1] == 1);
    }
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss < 128 << 10);
}

#define PROGRAM(name) {#name, name}
static const struct { const char *name; void (*run)(void); } PROGRAMS[] = {
    PROGRAM(empty_nonblocking), PROGRAM(ignored_arguments), PROGRAM(in_place_reduce_scatter), PROGRAM(negative_displacements),
    PROGRAM(nonblocking_duplicate), PROGRAM(derived_type_at_the_root), PROGRAM(many_large_communicators), PROGRAM(scatter_columns),
    PROGRAM(turns), PROGRAM(many_outstanding_calls), PROGRAM(descriptor_spike), PROGRAM(all_wait_for_the_root), PROGRAM(stuck_in_a_grid),
    PROGRAM(posted_far_ahead),
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 2 && i < sizeof PROGRAMS / sizeof *PROGRAMS; i++) {
        if (strcmp(argv[1], PROGRAMS[i].name)) continue;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(WORLD, &rank);
        MPI_Comm_size(WORLD, &ranks);
        CHECK(ranks <= MAX_RANKS);
        PROGRAMS[i].run();
        return MPI_Finalize();
    }
    fprintf(stderr, "no such program\n");
    return 2;
}
