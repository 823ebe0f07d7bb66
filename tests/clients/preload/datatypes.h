/* Random datatype trees. Two with the same leaf and the same number of leaves have equal signatures. */
#include <mpi.h>
#include <stdint.h>

typedef struct { uint64_t state; } Random;

int below(Random *random, int limit);
int divisor_of(Random *random, int number);

/* Its data does not overlap, and lies between 0 and its extent. The caller frees it. */
MPI_Datatype random_datatype(Random *random, MPI_Datatype leaf, int leaves);
MPI_Aint extent_of(MPI_Datatype datatype);
