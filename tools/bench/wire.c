/* Times 4 MiB over one bare TCP connection between two hosts, one way and both ways at once. The MPI only starts the two ranks.
 *
 *   hosts 1,1 --rate 1gbit -- with-ucc none -n 2 wire.ompi
 */
#include <mpi.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BYTES = 4 << 20, WARM_UPS = 2, ROUNDS = 9 };

static char outgoing[BYTES], incoming[BYTES];
static int rank;

static void require(bool has_worked, const char *what) {
    if (has_worked) return;
    perror(what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Rank 0 listens, and rank 1 dials it. */
static int connection(void) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t length = sizeof address;
    int own = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    if (rank == 0) {
        char name[256];
        struct hostent *host = gethostname(name, sizeof name) ? NULL : gethostbyname(name);
        require(host, "this host's address");
        memcpy(&address.sin_addr, host->h_addr, sizeof address.sin_addr);
        require(!bind(own, (struct sockaddr *)&address, length) && !listen(own, 1), "listen");
        getsockname(own, (struct sockaddr *)&address, &length);
    }
    MPI_Bcast(&address, sizeof address, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (rank == 0) require((own = accept(own, NULL, NULL)) >= 0, "accept");
    else require(!connect(own, (struct sockaddr *)&address, length), "connect");
    setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    return own;
}

static void transfer(int peer, size_t to_send, size_t to_receive) {
    while (to_send || to_receive) {
        struct pollfd events = {peer, (to_send ? POLLOUT : 0) | (to_receive ? POLLIN : 0), 0};
        require(poll(&events, 1, 10000) == 1 && !(events.revents & (POLLERR | POLLHUP)), "poll");
        ssize_t sent = events.revents & POLLOUT ? send(peer, outgoing + BYTES - to_send, to_send, MSG_DONTWAIT) : 0;
        ssize_t received = events.revents & POLLIN ? recv(peer, incoming + BYTES - to_receive, to_receive, 0) : 0;
        require(sent >= 0 && received >= 0, "transfer");
        to_send -= sent, to_receive -= received;
    }
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static void measure(int peer, bool is_duplex) {
    double millis[ROUNDS];
    for (int round = -WARM_UPS; round < ROUNDS; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        transfer(peer, is_duplex || rank == 1 ? BYTES : 0, is_duplex || rank == 0 ? BYTES : 0);
        double took = 1e3 * (MPI_Wtime() - start);
        MPI_Allreduce(&took, &millis[round < 0 ? 0 : round], 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    qsort(millis, ROUNDS, sizeof *millis, ascending);
    if (rank == 0)
        printf("%-9s %5.1f ms (%.1f to %.1f)\n", is_duplex ? "both ways" : "one way", millis[ROUNDS / 2], millis[0], millis[ROUNDS - 1]);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int peer = connection();
    measure(peer, false);
    measure(peer, true);
    return MPI_Finalize();
}
