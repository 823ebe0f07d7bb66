/* Rank 3 is late in each step. Its delay reaches rank 0 through the teams {2,3}, {1,2} and {0,1}. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    float values[1000] = {0};
    MPI_Comm pairs[3], copy;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (int low = 0; low < 3; low++)
        MPI_Comm_split(MPI_COMM_WORLD, rank == low || rank == low + 1 ? 0 : MPI_UNDEFINED, rank, &pairs[low]);
    for (int step = 0; step < 10; step++) {
        MPI_Barrier(copy);
        if (rank == 3) usleep(100000);
        for (int low = 2; low >= 0; low--)
            if (pairs[low] != MPI_COMM_NULL) MPI_Allreduce(MPI_IN_PLACE, values, 1000, MPI_FLOAT, MPI_SUM, pairs[low]);
    }
    return MPI_Finalize();
}
