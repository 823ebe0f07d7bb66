/* Each OpenSHMEM collective that Open MPI hands to the library. */
#include <shmem.h>
#include <stdio.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "[%d] line %d: not true: %s\n", me, __LINE__, #condition), shmem_global_exit(1)))

enum { N = 500, MAX_PES = 8 };
static long in[N * MAX_PES], out[N * MAX_PES], work[N + SHMEM_REDUCE_MIN_WRKDATA_SIZE], sync[SHMEM_SYNC_SIZE];
static int me, pes;

static void prepare(void) {
    shmem_barrier_all();
    for (int i = 0; i < N * MAX_PES; i++) in[i] = 10000 * me + i, out[i] = -1;
    shmem_barrier_all();
}

int main(void) {
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) sync[i] = SHMEM_SYNC_VALUE;
    shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes();
    CHECK(pes <= MAX_PES);

    prepare();
    shmem_long_sum_to_all(out, in, N, 0, 0, pes, work, sync);
    for (int i = 0; i < N; i++) CHECK(out[i] == 5000 * pes * (pes - 1) + pes * i);

    prepare();
    shmem_long_max_to_all(in, in, N, 0, 0, pes, work, sync);
    for (int i = 0; i < N; i++) CHECK(in[i] == 10000 * (pes - 1) + i);

    prepare();
    shmem_broadcast64(out, in, N, 1, 0, 0, pes, sync);
    for (int i = 0; me != 1 && i < N; i++) CHECK(out[i] == 10000 + i);

    prepare();
    shmem_fcollect64(out, in, N, 0, 0, pes, sync);
    for (int i = 0; i < N * pes; i++) CHECK(out[i] == 10000 * (i / N) + i % N);

    prepare();
    shmem_alltoall64(out, in, N, 0, 0, pes, sync);
    for (int i = 0; i < N * pes; i++) CHECK(out[i] == 10000 * (i / N) + N * me + i % N);

    shmem_finalize();
    return 0;
}
