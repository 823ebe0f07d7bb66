/* A profiler, which counts the calls that it passes on. */
#include <mpi.h>
#include <stdio.h>

static int calls;

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    calls++;
    return PMPI_Allreduce(in, out, count, datatype, op, comm);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    calls++;
    return PMPI_Wait(request, status);
}

int MPI_Finalize(void) {
    printf("the tool saw %d calls\n", calls);
    return PMPI_Finalize();
}
