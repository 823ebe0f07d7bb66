/* An MPI's library with one change: its broadcast takes 20 ms, and with $SKIP_BCAST it moves nothing. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int PMPI_Bcast(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
    typeof(PMPI_Bcast) *real = dlsym(RTLD_NEXT, "PMPI_Bcast");
    usleep(20000);
    return getenv("SKIP_BCAST") ? MPI_SUCCESS : real(buffer, count, datatype, root, comm);
}
