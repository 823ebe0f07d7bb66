/* `random SEED STEPS THREADS FOLDER`: random collectives among point-to-point calls. Each thread of each rank writes a
 * line for each call into a file of its own, and any correct MPI writes the same.
 *
 * With the FOLDER `reference`, every collective is made in its blocking form and alone. The other forms of Open MPI 5.0
 * and of MPICH 5.0 hang or abort on this program. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "step.h"

enum { MAX_THREADS = 4, MESSAGE_BYTES = 200000, STEPS_PER_COMMUNICATOR = 15, REQUESTS = 4 };

typedef struct {
    MPI_Comm comm;
    /* The last two choose the messages and the ways to wait. */
    Random common, own, pairs, ways;
    FILE *log;
    char message[MESSAGE_BYTES];
} Thread;

static int steps, is_reference;

/* The collective shares an array with a null request, and with a message from this rank to itself. */
static void complete(Step *step, MPI_Request *collective, Random *own) {
    int sent = below(own, 1000), received = -1, indices[REQUESTS], found, flag = 0, left = 3;
    MPI_Request all[REQUESTS] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, *collective};
    MPI_Status statuses[REQUESTS];
    MPI_Irecv(&received, 1, MPI_INT, step->rank, 1, step->comm, &all[0]);
    MPI_Isend(&sent, 1, MPI_INT, step->rank, 1, step->comm, &all[3]);
    int way = below(own, 9), is_user_op = step->op == user_ops[0] || step->op == user_ops[1];
    /* MPICH may be left such a call, and then aborts in MPI_Testall. */
    if (way == 4 && is_user_op && step->mode == PERSISTENT) way = 3;
    for (; left; sched_yield()) {
        switch (way) {
        case 0: MPI_Wait(&all[2], statuses), way = 3; break;
        case 1: MPI_Test(&all[2], &flag, MPI_STATUS_IGNORE), way = flag ? 3 : way; break;
        case 2: MPI_Request_get_status(all[2], &flag, statuses), way = flag ? 3 : way; break;
        case 3: MPI_Waitall(REQUESTS, all, statuses), left = 0; break;
        case 4: MPI_Testall(REQUESTS, all, &flag, MPI_STATUSES_IGNORE), left *= !flag; break;
        case 5: MPI_Waitany(REQUESTS, all, &found, statuses), left--; break;
        case 6: MPI_Testany(REQUESTS, all, &found, &flag, statuses), left -= flag; break;
        case 7: MPI_Waitsome(REQUESTS, all, &found, indices, statuses), left -= found; break;
        default: MPI_Testsome(REQUESTS, all, &found, indices, MPI_STATUSES_IGNORE), left -= found;
        }
    }
    if (received != sent || (all[2] == MPI_REQUEST_NULL) != (step->mode == NON_BLOCKING)) MPI_Abort(MPI_COMM_WORLD, 3);
    *collective = all[2];
}

/* The receiver is blocked in the MPI until the sender's collective has ended, which needs the receiver's part in it. */
static void finish_around_a_message(Thread *thread, Step *step, MPI_Request *request) {
    int sender = below(&thread->pairs, step->ranks), receiver = below(&thread->pairs, step->ranks);
    if (step->rank == receiver && sender != receiver) MPI_Recv(thread->message, 8, MPI_CHAR, sender, 2, step->comm, MPI_STATUS_IGNORE);
    complete(step, request, &thread->ways);
    if (step->rank == sender && sender != receiver) MPI_Ssend(thread->message, 8, MPI_CHAR, receiver, 2, step->comm);
}

/* The sender is blocked until the receiver, which is already in the collective, lets the MPI take the message. */
static void call_around_a_message(Thread *thread, Step *step) {
    int sender = below(&thread->pairs, step->ranks), receiver = below(&thread->pairs, step->ranks);
    MPI_Request request = MPI_REQUEST_NULL;
    if (step->rank == receiver && sender != receiver) MPI_Irecv(thread->message, MESSAGE_BYTES, MPI_CHAR, sender, 3, step->comm, &request);
    if (step->rank == sender && sender != receiver) MPI_Ssend(thread->message, MESSAGE_BYTES, MPI_CHAR, receiver, 3, step->comm);
    call(step, NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void run_step(Thread *thread, MPI_Comm comm, int number) {
    Step step = plan_step(comm, &thread->common, &thread->own);
    Mode mode = step.mode;
    MPI_Request request;
    thread->pairs = (Random){~thread->common.state};
    thread->ways = (Random){~thread->own.state};
    if (is_reference) step.mode = BLOCKING;
    if (step.mode == PERSISTENT) call(&step, &request);
    for (int start = 0; start < (mode == PERSISTENT ? 2 : 1); start++) {
        fill_buffers(&step, &thread->own);
        if (is_reference) call(&step, NULL);
        else if (step.mode == BLOCKING) call_around_a_message(thread, &step);
        if (step.mode == NON_BLOCKING) call(&step, &request);
        if (step.mode == PERSISTENT) MPI_Start(&request);
        if (step.mode != BLOCKING) finish_around_a_message(thread, &step, &request);
        fprintf(thread->log, "step %d: collective %d, mode %d, in place %d, reduction %d, %ld bytes: %016lx\n", number,
                step.collective, mode, step.is_in_place, step.reduction, (long)step.receive.bytes, digest(&step));
        fflush(thread->log);
    }
    if (step.mode == PERSISTENT) MPI_Request_free(&request);
    free_step(&step);
}

static void *run_thread(void *argument) {
    Thread *thread = argument;
    int rank;
    MPI_Comm_rank(thread->comm, &rank);
    for (int number = 0; number < steps;) {
        int left_out = below(&thread->common, 2 * MAX_RANKS), is_in = rank != left_out;
        Random next = {below(&thread->common, 1 << 30)};
        MPI_Comm comm;
        MPI_Comm_split(thread->comm, is_in, below(&thread->own, 9), &comm);
        for (int i = 0; i < STEPS_PER_COMMUNICATOR; i++) run_step(thread, comm, number++);
        MPI_Comm_free(&comm);
        /* The two parts have drawn different amounts. */
        thread->common = next;
    }
    return NULL;
}

int main(int argc, char **argv) {
    static Thread threads[MAX_THREADS];
    pthread_t handles[MAX_THREADS];
    int seed = atoi(argv[1]), count = atoi(argv[3]), level = count > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided, rank;
    steps = atoi(argv[2]);
    is_reference = !strcmp(argv[4], "reference");
    MPI_Init_thread(&argc, &argv, level, &provided);
    if (provided < level) return 4;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    define_user_ops();
    for (int index = 0; index < count; index++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d.%d", argv[4], rank, index);
        threads[index].log = fopen(path, "w");
        threads[index].common.state = 100 * seed + index;
        threads[index].own.state = ~(1000 * seed + 10 * rank + index);
        MPI_Comm_dup(MPI_COMM_WORLD, &threads[index].comm);
    }
    for (int index = 1; index < count; index++) pthread_create(&handles[index], NULL, run_thread, &threads[index]);
    run_thread(&threads[0]);
    for (int index = 1; index < count; index++) pthread_join(handles[index], NULL);
    return MPI_Finalize();
}
