#include "ranks.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int rank, ranks;
static struct entry { const char *name; void (*run)(void); int ranks; } cases[128];
static int case_count;
static atomic_int *arrivals;

void add_case(const char *name, void (*run)(void), int default_ranks) {
    CHECK(case_count < LENGTH(cases));
    cases[case_count++] = (struct entry){name, run, default_ranks};
}

void fail(const char *file, int line, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "[%d] %s:%d: %s\n", rank, file, line, text);
    _exit(1);
}

void rendezvous(void) {
    static int meetings;
    meetings++;
    ++*arrivals;
    while (*arrivals < meetings * ranks) sched_yield();
}

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static char *map(size_t bytes, int sharing) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void *shared(size_t bytes) { return map(bytes, MAP_SHARED); }

static size_t whole_pages(size_t bytes) { return (bytes + getpagesize() - 1) / getpagesize() * getpagesize(); }

void *guarded(size_t bytes) {
    if (!bytes) return NULL;
    char *end = map(whole_pages(bytes) + getpagesize(), MAP_PRIVATE) + whole_pages(bytes);
    OK(mprotect(end, getpagesize(), PROT_NONE));
    return end - bytes;
}

void free_guarded(void *memory, size_t bytes) {
    if (bytes) OK(munmap((char *)memory + bytes - whole_pages(bytes), whole_pages(bytes) + getpagesize()));
}

/* Under tools/bench/hosts, enters one namespace of the fake host that has this rank's slot. */
static void enter_host(const char *kind) {
    if (!getenv("HOSTS_RSH")) return;
    char host[32], path[96];
    int slots, pid;
    FILE *file = fopen("/run/hostfile.hydra", "r");
    for (int before = 0; before <= rank; before += slots) CHECK(file && fscanf(file, " %31[^:]:%d", host, &slots) == 2);
    snprintf(path, sizeof path, "/run/%s/pid", host);
    CHECK((file = freopen(path, "r", file)) && fscanf(file, "%d", &pid) == 1);
    fclose(file);
    snprintf(path, sizeof path, "/proc/%d/ns/%s", pid, kind);
    int descriptor = open(path, O_RDONLY);
    OK(setns(descriptor, 0));
    close(descriptor);
}

/* Returning early is enough to end the others: they die with their parent. */
static int wait_for_ranks(void) {
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status)) fprintf(stderr, "a rank ended with: %s\n", strsignal(WTERMSIG(status)));
        if (status) return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    const struct entry *chosen = NULL;
    for (int i = 0; i < case_count; i++)
        if (argc > 1 && !strcmp(argv[1], cases[i].name)) chosen = &cases[i];
    if (!chosen) {
        for (int i = 0; i < case_count; i++) fprintf(stderr, "%s %d\n", cases[i].name, cases[i].ranks);
        return 2;
    }
    ranks = argc > 2 ? atoi(argv[2]) : chosen->ranks;
    CHECK(ranks >= 1 && ranks <= MAX_RANKS);
    arrivals = shared(sizeof *arrivals);
    for (rank = 0; rank < ranks; rank++) {
        enter_host("pid_for_children");
        pid_t child = fork();
        CHECK(child >= 0);
        if (child) continue;
        OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
        enter_host("net"), enter_host("uts"), enter_host("ipc"), enter_host("mnt");
        chosen->run();
        return 0;
    }
    return wait_for_ranks();
}
