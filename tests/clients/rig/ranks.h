/* Runs one named case on forked ranks: `PROGRAM CASE [RANKS]`. The first rank to fail ends them all.
 * Under tools/bench/hosts, the ranks fill the slots of the fake hosts. */
#pragma once
#include <stddef.h>

enum { MAX_RANKS = 64 };
extern int rank, ranks;

#define CASE(name, default_ranks)                                                                           \
    static void name(void);                                                                                 \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name, default_ranks); }     \
    static void name(void)

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define EQUAL(actual, expected)                                                                             \
    do {                                                                                                    \
        long long actual_ = (actual), expected_ = (expected);                                               \
        if (actual_ != expected_) FAIL("%s is %lld, not %lld", #actual, actual_, expected_);                \
    } while (0)
#define OK(call) EQUAL(call, 0)

void add_case(const char *name, void (*run)(void), int default_ranks);
__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line, const char *format, ...);

/* A barrier that never enters the library. */
void rendezvous(void);
double seconds(void);

/* Zeroed memory that every rank sees. Call it before the fork, from a constructor. */
void *shared(size_t bytes);

/* Memory that ends at an inaccessible page; NULL for no bytes. */
void *guarded(size_t bytes);
void free_guarded(void *memory, size_t bytes);
