/* Stands in for an MPI that gives no prefix, as MPICH: a library that defines PMPI_Init, and holds the OOB's callbacks. */
#include "call.h"

int PMPI_Init(int *argc, char ***argv) { return (void)argc, (void)argv, 0; }

static void expect_declined(ucc_coll_type_t type, bool in_place) {
    struct call *call = new_call(world, type, 4, 0, in_place);
    EQUAL(ucc_collective_init(&call->args, &call->request, world.handle), UCC_ERR_NOT_SUPPORTED);
    free_call(call);
}

CASE(what_ucc_refuses_is_declined, 3) {
    start();
    expect_declined(UCC_COLL_TYPE_SCATTER, false);
    expect_declined(UCC_COLL_TYPE_ALLTOALL, true);
    expect_declined(UCC_COLL_TYPE_ALLTOALLV, true);
    perform(new_call(world, UCC_COLL_TYPE_SCATTERV, 4, 0, false));
    perform(new_call(world, UCC_COLL_TYPE_ALLTOALL, 4, 0, false));
    perform(new_call(world, UCC_COLL_TYPE_ALLTOALLV, 4, 0, false));
    stop();
}
