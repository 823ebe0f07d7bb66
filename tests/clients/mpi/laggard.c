/* Rank 2 is late for every allreduce. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    float values[1000] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 20; step++) {
        if (rank == 2) usleep(30000);
        MPI_Allreduce(MPI_IN_PLACE, values, 1000, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
