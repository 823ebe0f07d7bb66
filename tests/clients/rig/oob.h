/* An out-of-band allgather over shared memory that fails the test when the library misuses it:
 * two operations at once, unequal sizes, a test after completion, a missing or second free, or use while closed. */
#pragma once
#include <stdbool.h>
#include <ucc/api/ucc.h>

enum { OOB_CHANNELS = 8 };

struct oob {
    int channel; /* Groups that are in use at the same time need different ones. */
    int rank, size;
    bool store_like;        /* PyTorch's: sends at once and frees with a barrier. Otherwise only tests move data. */
    bool closed, broken;    /* Use fails the test; tests return an error. */
    ucc_context_h progress; /* Each test enters the library through this context, as Open MPI's does. */

    enum { OOB_IDLE, OOB_STARTED, OOB_SENT, OOB_DONE } state;
    void *mine, *all;
    size_t bytes;
};

ucc_oob_coll_t oob_open(struct oob *oob);
void oob_close(struct oob *oob);

/* For the test's own exchanges. */
void oob_allgather(struct oob *oob, void *mine, void *all, size_t bytes);
