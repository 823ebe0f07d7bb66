#include "oob.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "ranks.h"

/* Two messages are enough: nobody can send round n + 2 before all have read round n. */
static struct mailbox {
    atomic_long sent, freed;
    struct message { size_t bytes; char data[1 << 16]; } messages[2];
} (*mailboxes)[MAX_RANKS];

__attribute__((constructor)) static void make_mailboxes(void) { mailboxes = shared(OOB_CHANNELS * sizeof *mailboxes); }

static struct mailbox *mailbox(const struct oob *oob, int owner) { return &mailboxes[oob->channel][owner]; }

static void send_mine(struct oob *oob) {
    struct mailbox *own = mailbox(oob, oob->rank);
    struct message *message = &own->messages[(own->sent + 1) % 2];
    CHECK(oob->bytes <= sizeof message->data);
    memcpy(message->data, oob->mine, message->bytes = oob->bytes);
    own->sent++;
    oob->state = OOB_SENT;
}

static ucc_status_t start(void *mine, void *all, size_t bytes, void *info, void **request) {
    struct oob *oob = *request = info;
    CHECK(!oob->closed);
    EQUAL(oob->state, OOB_IDLE);
    oob->mine = mine, oob->all = all, oob->bytes = bytes, oob->state = OOB_STARTED;
    if (oob->store_like) send_mine(oob);
    return UCC_OK;
}

static ucc_status_t test(void *request) {
    struct oob *oob = request;
    CHECK(oob->state == OOB_STARTED || oob->state == OOB_SENT);
    if (oob->broken) return oob->state = OOB_DONE, UCC_ERR_IO_ERROR;
    if (oob->progress) OK(ucc_context_progress(oob->progress));
    if (oob->state == OOB_STARTED) return send_mine(oob), UCC_INPROGRESS;
    long round = mailbox(oob, oob->rank)->sent;
    for (int peer = 0; peer < oob->size; peer++)
        if (mailbox(oob, peer)->sent < round) return sched_yield(), UCC_INPROGRESS;
    for (int peer = 0; peer < oob->size; peer++) {
        const struct message *message = &mailbox(oob, peer)->messages[round % 2];
        EQUAL(message->bytes, oob->bytes);
        memcpy((char *)oob->all + peer * oob->bytes, message->data, oob->bytes);
    }
    oob->state = OOB_DONE;
    return UCC_OK;
}

static ucc_status_t release(void *request) {
    struct oob *oob = request;
    EQUAL(oob->state, OOB_DONE);
    long round = ++mailbox(oob, oob->rank)->freed;
    for (int peer = 0; oob->store_like && peer < oob->size; peer++)
        while (mailbox(oob, peer)->freed < round) sched_yield();
    oob->state = OOB_IDLE;
    return UCC_OK;
}

ucc_oob_coll_t oob_open(struct oob *oob) {
    CHECK(oob->channel < OOB_CHANNELS);
    oob->closed = false;
    return (ucc_oob_coll_t){start, test, release, oob, oob->size, oob->rank};
}

void oob_close(struct oob *oob) {
    EQUAL(oob->state, OOB_IDLE);
    oob->closed = true;
}

void oob_allgather(struct oob *oob, void *mine, void *all, size_t bytes) {
    void *request;
    start(mine, all, bytes, oob, &request);
    while (test(request) == UCC_INPROGRESS) continue;
    release(request);
}
