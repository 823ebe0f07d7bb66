/* Preloaded in front of the library, this spoils the result of the first blocking allreduce of doubles.
 * A suite that still passes was not looking at the library's results. */
#include <dlfcn.h>
#include <ucc/api/ucc.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static ucc_coll_req_h victim;
static double *result;

ucc_status_t ucc_collective_init(ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team) {
    ucc_status_t status = NEXT(ucc_collective_init)(args, request, team);
    if (status == UCC_OK && !result && args->coll_type == UCC_COLL_TYPE_ALLREDUCE && !(args->mask & UCC_COLL_ARGS_FIELD_CB) &&
        args->dst.info.datatype == UCC_DT_FLOAT64 && args->dst.info.count)
        victim = *request, result = args->dst.info.buffer;
    return status;
}

ucc_status_t ucc_collective_finalize(ucc_coll_req_h request) {
    if (request == victim) *result += 1, victim = NULL, fputs("corrupted one result\n", stderr);
    return NEXT(ucc_collective_finalize)(request);
}
