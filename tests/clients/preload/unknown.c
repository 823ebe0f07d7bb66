/* An MPI that nobody knows, and with PROGRAM a program for it. */
#include <stdio.h>
#include <string.h>

int MPI_Init(int *, char ***);
int MPI_Gatherv(long, long, long, long, long, long, long, long, long);

#ifdef PROGRAM
int main(int argc, char **argv) { return MPI_Init(&argc, &argv) || MPI_Gatherv(1, 2, 3, 4, 5, 6, 7, 8, 9) != 123456789; }
#else
int PMPI_Get_library_version(char *text, int *len) { return *len = strlen(strcpy(text, "Other\033 MPI 1.0")), 0; }
int PMPI_Init(int *argc, char ***argv) { return !argc || !argv; }
int PMPI_Gatherv(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    long digits[] = {a, b, c, d, e, f, g, h, i}, number = 0;
    for (int place = 0; place < 9; place++) number = 10 * number + digits[place];
    return number;
}
int MPI_Init(int *, char ***) __attribute__((weak, alias("PMPI_Init")));
int MPI_Gatherv(long, long, long, long, long, long, long, long, long) __attribute__((weak, alias("PMPI_Gatherv")));
#endif
