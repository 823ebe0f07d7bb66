/* What the MPI programs share to check their own results. Their main() sets `rank` and `ranks`. */
#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) \
    ((condition) ? 0 : (fprintf(stderr, "[%d] %s:%d: not true: %s\n", rank, __FILE__, __LINE__, #condition), MPI_Abort(WORLD, 1)))

static int rank, ranks;

static int rank_sum(void) { return ranks * (ranks - 1) / 2; }

static void check_sum(MPI_Comm comm) {
    int one = 1, total = 0, size;
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, comm);
    CHECK(total == size);
}
