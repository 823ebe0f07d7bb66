/* Makes a machine look noisy. Each measurement of the benchmark begins by allocating page-aligned buffers, and after
 * each such allocation the thread's monotonic clock runs at another of four speeds. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { PAGE = 4096, NANOS_IN_A_SECOND = 1000000000 };
static __thread unsigned seed = 1;
static __thread int slowdown = 1;
static __thread int64_t last_real, shown;

int posix_memalign(void **memory, size_t alignment, size_t size) {
    typeof(posix_memalign) *real = dlsym(RTLD_NEXT, "posix_memalign");
    if (alignment == PAGE) slowdown = 1 << 2 * (rand_r(&seed) % 4);
    return real(memory, alignment, size);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static __thread typeof(clock_gettime) *real;
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int status = real(clock, time);
    if (clock != CLOCK_MONOTONIC) return status;
    int64_t now = time->tv_sec * NANOS_IN_A_SECOND + time->tv_nsec;
    shown += (now - last_real) / slowdown;
    last_real = now;
    *time = (struct timespec){shown / NANOS_IN_A_SECOND, shown % NANOS_IN_A_SECOND};
    return status;
}
