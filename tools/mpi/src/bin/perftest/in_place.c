#include <mpi.h>

void *const ALLHANDS_MPI_IN_PLACE = MPI_IN_PLACE;
