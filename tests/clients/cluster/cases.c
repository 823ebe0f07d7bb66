/* Cases that need fake hosts, or are too large to run in every placement. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "call.h"

static void perform_all(int count) { EACH_COLLECTIVE(type) perform(new_call(world, type, count, ranks - 1, false)); }

CASE(a_few_collectives, 4) { start(), exercise(world), stop(); }
CASE(all_collectives, 4) { start(), perform_all(1), perform_all(1200000 / ranks / ranks), stop(); }

/* Rank 1 waits for the late rank 2, and meanwhile must not take in all that rank 0 has for it. */
CASE(a_fast_sender_is_held_back, 3) {
    start();
    if (rank == 2) sleep(1);
    for (int i = 0; i < 400; i++) perform(new_call(world, UCC_COLL_TYPE_GATHER, 1 << 16, 1, false));
    stop();
}

/* The large broadcast waits for a receive that never comes. The others are small enough to reach the transport. */
static void give_broadcasts_up(void) {
    enum { CALLS = 7 };
    struct call *calls[CALLS];
    for (int i = 0; i < CALLS; i++) calls[i] = new_call(world, UCC_COLL_TYPE_BCAST, i ? 1 << 16 : 1 << 22, 0, false);
    calls[0]->args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT, calls[0]->args.timeout = 0.1;
    for (int i = 0; i < CALLS; i++) begin(calls[i], 0);
    EQUAL(wait_for(world, calls[0]->request), UCC_ERR_TIMED_OUT);
    for (int i = 0; i < CALLS; i++) {
        wait_for(world, calls[i]->request);
        OK(ucc_collective_finalize(calls[i]->request));
        free_call(calls[i]);
    }
}

/* The data of the calls that are given up is unmapped while the peer has not even begun to read it. */
CASE(a_call_that_was_given_up_leaves_other_teams_working, 2) {
    start();
    struct team other = open_team(world.context, mapped_team_params(rank, strided(0, 1, ranks), 1), ranks);
    exercise(other);
    if (rank == 0) give_broadcasts_up();
    rendezvous();
    exercise(other);
    close_team(other), stop();
}

/* The same, but the peer is stopped with all its threads, so it cannot drop what it was offered. */
CASE(a_stopped_peer_does_not_hold_a_failed_call, 2) {
    start(), exercise(world);
    rendezvous();
    if (rank == 1) OK(system("kill -STOP $PPID; sleep 6; kill -CONT $PPID"));
    if (rank == 0) {
        usleep(300000);
        double started = seconds();
        give_broadcasts_up();
        CHECK(seconds() - started < 5.5); /* The peer is still stopped. */
    }
    rendezvous();
    stop();
}

/* Unlike `stop`, this waits for no other rank. */
static void leave(void) { close_team(world); OK(ucc_context_destroy(world.context)); }

/* Rank 0 exits as soon as its calls have returned, with more on the way than the root's socket takes unread. */
CASE(a_late_root_gets_what_finished_ranks_have_sent, 2) {
    start(), exercise(world);
    if (rank == 1) sleep(5);
    for (int i = 0; i < 24; i++) perform(new_call(world, UCC_COLL_TYPE_GATHER, 1 << 13, 1, false));
    leave();
}

/* Polls seldom, after a pause in which its peers may have sent their part and left. */
static void poll_after_a_pause(struct call **calls, int count) {
    for (double started = seconds(); seconds() - started < 0.3;) progress(world);
    usleep(1200000);
    for (int i = 0; i < 30; i++) progress(world), usleep(20000);
    for (int i = 0; i < count; i++) finish(calls[i]);
}

/* The root awaits more peers than one poll looks at. The last sends and leaves, and the others are late. */
CASE(a_rank_that_has_sent_and_left_is_not_missed_among_many, 60) {
    start(), exercise(world), rendezvous();
    struct call *call = new_call(world, UCC_COLL_TYPE_GATHER, 4, 0, false);
    if (rank > 0) usleep(rank == ranks - 1 ? 500000 : 3000000);
    begin(call, 0);
    rank == 0 ? poll_after_a_pause(&call, 1) : finish(call);
    leave();
}

/* Rank 0's calls with rank 1 are behind a hundred that wait for the late rank 2. */
CASE(a_rank_that_has_sent_and_left_is_not_missed_behind_other_calls, 3) {
    enum { CALLS = 100 };
    static struct call *calls[2 * CALLS];
    struct team teams[3];
    int count = 0;
    start();
    for (int peer = 2; peer > 0; peer--) {
        if (rank % peer || rank > peer) continue;
        teams[peer] = open_team(world.context, mapped_team_params(rank / peer, strided(0, peer, 2), peer), 2);
    }
    exercise(world), rendezvous();
    if (rank > 0) usleep(rank == 1 ? 500000 : 3000000);
    for (int peer = 2; peer > 0; peer--) {
        if (rank % peer || rank > peer) continue;
        for (int i = 0; i < CALLS / (3 - peer); i++) begin(calls[count++] = new_call(teams[peer], UCC_COLL_TYPE_GATHER, 4, 0, false), 0);
    }
    if (rank == 0) poll_after_a_pause(calls, count);
    else for (int i = 0; i < count; i++) finish(calls[i]);
    for (int peer = 2; peer > 0; peer--) if (rank == 0 || rank == peer) close_team(teams[peer]);
    leave();
}

/* The root gets further ahead than its mapped chunks reach. */
CASE(a_root_runs_far_ahead_on_one_node, 8) {
    start(), exercise(world), rendezvous();
    if (rank > 0) usleep(500000);
    for (int i = 0; i < 60; i++) perform(new_call(world, UCC_COLL_TYPE_SCATTER, 16000, 0, false));
    stop();
}

/* The last rank stops, with all its threads, while the others send it large messages. */
CASE(a_stopped_rank_is_waited_for, 4) {
    start(), exercise(world);
    rendezvous();
    if (rank == ranks - 1) OK(system("kill -STOP $PPID; sleep 4; kill -CONT $PPID"));
    perform(new_call(world, UCC_COLL_TYPE_ALLTOALL, 1 << 20, 0, false));
    exercise(world), stop();
}

static void die(int number) { _exit(number != SIGALRM); }

CASE(survivors_regroup_after_a_death_with_data_on_the_way, 4) {
    start(), exercise(world);
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLTOALL, 1 << 20, 0, false);
    for (int round = 0;; round++) {
        begin(call, round);
        if (rank == ranks - 1 && round == 1) signal(SIGALRM, die), ualarm(2000, 0);
        ucc_status_t status = wait_for(world, call->request);
        OK(ucc_collective_finalize(call->request));
        if (status) break;
        verify(call);
    }
    free_call(call);
    struct team survivors = open_team(world.context, mapped_team_params(rank, strided(0, 1, ranks - 1), 1), ranks - 1);
    EACH_COLLECTIVE(type) perform(new_call(survivors, type, 70000, 0, false));
    close_team(survivors), stop();
}

CASE(sockets_are_listed, 2) {
    start(), exercise(world);
    if (rank == 0) OK(system("echo \"sockets: [$(ss -Hatn)]\""));
    rendezvous(), stop();
}

/* The test's script cuts the link when it reads from the first pipe, and then opens the second. */
static void outlive_a_cut(int calls_before, int count) {
    start();
    for (int i = 0; i < calls_before; i++) exercise(world);
    rendezvous();
    if (rank == 0) OK(system("echo >/run/cut; cat /run/is-cut"));
    rendezvous();
    double cut = seconds();
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLREDUCE, count, 0, false);
    begin(call, 0);
    CHECK(wait_for(world, call->request) < 0);
    double failed = seconds();
    OK(ucc_collective_finalize(call->request));
    free_call(call), stop();
    printf("[%d] error after %.2f s, closed after %.2f s more\n", rank, failed - cut, seconds() - failed);
}

CASE(cut_before_first_contact, 4) { outlive_a_cut(0, 2); }
CASE(cut_with_data_on_the_way, 4) { outlive_a_cut(3, 1 << 20); }
