/* Times the MPI_Alltoallw on subarrays by which a parallel FFT changes its distributed axis, and checks it.
 * The MPI's own function and whichever is preloaded take turns. Each line has the edge of the cube of doubles, the median
 * microseconds of the two on the slowest rank, and the median of their ratios. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_RANKS = 64, BATCHES = 15 };
static int rank, ranks;
static typeof(MPI_Alltoallw) *functions[2];

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static double median(double *values) {
    qsort(values, BATCHES, sizeof *values, ascending);
    return values[BATCHES / 2];
}

/* The part of a rank's slab that lies at one place along `axis`. */
static MPI_Datatype part_of(int edge, int distributed, int axis, int place) {
    int sizes[] = {edge, edge, edge}, lens[] = {edge, edge, edge}, starts[] = {0, 0, 0};
    MPI_Datatype part;
    sizes[distributed] = lens[distributed] = lens[axis] = edge / ranks;
    starts[axis] = place * lens[axis];
    MPI_Type_create_subarray(3, sizes, lens, starts, MPI_ORDER_C, MPI_DOUBLE, &part);
    MPI_Type_commit(&part);
    return part;
}

static void time_transpose(int edge) {
    int thickness = edge / ranks, count = edge * edge * thickness, calls = 2 + 2000000 / count;
    int ones[MAX_RANKS], zeros[MAX_RANKS] = {0};
    double *in = malloc(count * sizeof *in), *out = malloc(count * sizeof *out), micros[2][BATCHES], ratios[BATCHES];
    MPI_Datatype sent[MAX_RANKS], received[MAX_RANKS];
    for (int peer = 0; peer < ranks; peer++) {
        ones[peer] = 1;
        sent[peer] = part_of(edge, 1, 2, peer);
        received[peer] = part_of(edge, 2, 1, peer);
    }
    /* Each element is its own index in the whole cube. */
    for (int i = 0; i < count; i++) in[i] = i / (thickness * edge) * edge * edge + rank * thickness * edge + i % (thickness * edge);
    for (int turn = 0; turn < 2 * BATCHES; turn++) {
        for (int i = 0; i < count; i++) out[i] = -1;
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int call = 0; call < calls; call++) functions[turn % 2](in, ones, zeros, sent, out, ones, zeros, received, MPI_COMM_WORLD);
        micros[turn % 2][turn / 2] = (MPI_Wtime() - start) / calls * 1e6;
        for (int i = 0; i < count; i++)
            if (out[i] != i / thickness * edge + rank * thickness + i % thickness) fputs("WRONG\n", stderr), MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Allreduce(MPI_IN_PLACE, micros, 2 * BATCHES, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int batch = 0; batch < BATCHES; batch++) ratios[batch] = micros[0][batch] / micros[1][batch];
    if (!rank) printf("%d %.2f %.2f %.2f\n", edge, median(micros[0]), median(micros[1]), median(ratios));
    free(in);
    free(out);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MAX_RANKS) MPI_Abort(MPI_COMM_WORLD, 2);
    Dl_info mpi;
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &mpi);
    functions[0] = dlsym(dlopen(mpi.dli_fname, RTLD_LAZY), "PMPI_Alltoallw");
    functions[1] = MPI_Alltoallw;
    for (int edge = 4 * ranks; edge <= 256; edge *= 2) time_transpose(edge);
    return MPI_Finalize();
}
