/* A tool that finds the next function for itself, and so passes by a library that was loaded before it. */
#include <dlfcn.h>

int MPI_Wait(void *request, void *status) { return ((int (*)(void *, void *))dlsym(RTLD_NEXT, "PMPI_Wait"))(request, status); }
