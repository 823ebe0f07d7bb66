/* Repeats a small MPI_Allreduce on rank 0, for `instructions` to count.
 *
 * Rank 0 never waits in a call, since rank 1 has started its own by then. That takes a non-blocking call on rank 1, which
 * Allhands matches with a blocking one, though an MPI need not.
 */
#include <mpi.h>
#include <stdlib.h>

enum { WARM_UP_CALLS = 10 };

static double value, sum;

static void allreduce(void) { MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

__attribute__((noipa, flatten)) static void counted_allreduce(void) { allreduce(); }

int main(int argc, char **argv) {
    int rank, calls = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int call = -WARM_UP_CALLS; call < calls; call++) {
        value = call;
        if (rank == 0) {
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            call < 0 ? allreduce() : counted_allreduce();
        } else {
            MPI_Request request;
            MPI_Iallreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
            MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        if (sum != 2.0 * call) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}
