/* One random collective, with its buffers. */
#include "datatypes.h"

enum { MAX_RANKS = 8 };

/* Those from ALLREDUCE on reduce. */
typedef enum {
    BARRIER, BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW,
    ALLREDUCE, REDUCE, REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, SCAN, EXSCAN, COLLECTIVES
} Collective;

typedef enum { BLOCKING, NON_BLOCKING, PERSISTENT, MODES } Mode;

typedef struct {
    char *memory;
    MPI_Aint bytes;
    /* One for each rank. Unless the call is an alltoallw, all blocks have the first datatype. */
    int counts[MAX_RANKS], displacements[MAX_RANKS];
    MPI_Datatype datatypes[MAX_RANKS];
    int own_datatypes;
} Side;

typedef struct {
    MPI_Comm comm;
    int rank, ranks, root, is_in_place, has_large_counts, reduction;
    Collective collective;
    Mode mode;
    MPI_Op op;
    Side send, receive;
} Step;

extern MPI_Op user_ops[2];
void define_user_ops(void);

/* `common` gives the same numbers on all ranks, and `own` does not. */
Step plan_step(MPI_Comm comm, Random *common, Random *own);
void fill_buffers(Step *step, Random *own);
void call(Step *step, MPI_Request *request);
/* Of all that the standard defines in the buffers after the call, with the gaps. */
uint64_t digest(Step *step);
void free_step(Step *step);
