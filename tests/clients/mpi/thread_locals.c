/* A library with more thread-local data than a thread's usual stack. glibc takes it out of every thread's stack. */
__thread volatile char threadprivate[THREAD_LOCAL_BYTES];
