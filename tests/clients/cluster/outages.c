/* Jobs whose link goes away for a while. The test's script cuts it when it reads from /run/cut, opens /run/is-cut,
 * and opens /run/is-back once it has restored the link. */
#include "call.h"

static void together(const char *command) {
    rendezvous();
    if (rank == 0) OK(system(command));
    rendezvous();
}

static void small_and_large_calls(void) {
    EACH_COLLECTIVE(type) perform(new_call(world, type, 1, ranks - 1, false));
    perform(new_call(world, UCC_COLL_TYPE_ALLTOALL, 1 << 18, 0, false));
}

CASE(outage_while_computing, 4) {
    start();
    small_and_large_calls();
    together("sleep 0.5; echo >/run/cut; cat /run/is-cut /run/is-back");
    small_and_large_calls();
    stop();
}

CASE(first_calls_during_an_outage, 4) {
    start();
    together("echo >/run/cut; cat /run/is-cut");
    perform(new_call(world, UCC_COLL_TYPE_GATHERV, 4, ranks - 1, false)); /* Between ranks that have never talked. */
    small_and_large_calls();
    together("cat /run/is-back");
    stop();
}
