/* Interrupts the process every 300 us, as a sampling profiler does. */
#include <signal.h>
#include <stddef.h>
#include <sys/time.h>

static void tick(int signal) { (void)signal; }

__attribute__((constructor)) static void start_sampling(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
}
