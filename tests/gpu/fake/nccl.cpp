// A stand-in for libnccl.so.2. Its calls block until all ranks have made them, and it sums only 32-bit integers.
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <pthread.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

#include "machine.h"

constexpr size_t MAX_RANKS = 4, MAX_BYTES = 16 << 20;
constexpr int INT32 = 2, SUM = 0, INVALID_USAGE = 5;

struct Id {
    char path[128];
};

struct Table {
    std::atomic<uint64_t> arrivals;
    char inputs[MAX_RANKS][MAX_BYTES];
};

struct Comm {
    Table *table;
    int rank, size;
    uint64_t rounds;

    void meet() {
        for (table->arrivals++, rounds++; table->arrivals < rounds * size;) usleep(20);
    }

    // Shows this rank's input to all, and lets `deliver` write the output.
    int exchange(uintptr_t src, size_t src_len, uintptr_t dst, size_t dst_len, std::function<void(char *)> deliver) {
        LOCKED;
        char *input = behind(src, src_len), *output = behind(dst, dst_len);
        guard.unlock();
        if ((src_len && !input) || (dst_len && !output)) return INVALID_USAGE;
        memcpy(table->inputs[rank], input, src_len);
        meet();
        if (dst_len) deliver(output);
        meet();
        return 0;
    }

    int sum(uintptr_t src, size_t total, uintptr_t dst, size_t first, size_t count, int type, int op) {
        if (type != INT32 || op != SUM) return INVALID_USAGE;
        return exchange(src, 4 * total, dst, 4 * count, [&](char *output) {
            memset(output, 0, 4 * count);
            for (int peer = 0; peer < size; peer++)
                for (size_t at = 0; at < count; at++) ((uint32_t *)output)[at] += ((uint32_t *)table->inputs[peer])[first + at];
        });
    }
};

// The library's own thread must have room for NCCL's calls, and leave the program its signals.
static bool is_fit_thread() {
    pthread_attr_t attributes;
    void *stack_end;
    size_t stack_bytes;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &stack_end, &stack_bytes);
    pthread_attr_destroy(&attributes);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return (char *)&blocked - (char *)stack_end > 1 << 20 && sigismember(&blocked, SIGTERM);
}

extern "C" {

int ncclGetVersion(int *version) { return *version = 21000, 0; }
const char *ncclGetErrorString(int) { return "invalid usage"; }
int ncclCommGetAsyncError(Comm *, int *error) { return *error = 0; }
int ncclCommAbort(Comm *comm) { return delete comm, 0; }

int ncclGetUniqueId(Id *id) {
    int file = memfd_create("fake-nccl", MFD_CLOEXEC);
    snprintf(id->path, sizeof id->path, "/proc/%d/fd/%d", getpid(), file);
    return ftruncate(file, sizeof(Table));
}

int ncclCommInitRank(Comm **comm, int size, Id id, int rank) {
    if (!is_fit_thread()) return INVALID_USAGE;
    void *table = mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, open(id.path, O_RDWR), 0);
    *comm = new Comm{(Table *)table, rank, size};
    return (*comm)->meet(), 0;
}

int ncclAllGather(uintptr_t src, uintptr_t dst, size_t bytes, int, Comm *comm, Stream *) {
    return comm->exchange(src, bytes, dst, bytes * comm->size, [&](char *output) {
        for (int peer = 0; peer < comm->size; peer++) memcpy(output + peer * bytes, comm->table->inputs[peer], bytes);
    });
}

int ncclBroadcast(uintptr_t src, uintptr_t dst, size_t bytes, int, int root, Comm *comm, Stream *) {
    return comm->exchange(src, bytes, dst, bytes, [&](char *output) { memcpy(output, comm->table->inputs[root], bytes); });
}

int ncclAllReduce(uintptr_t src, uintptr_t dst, size_t count, int type, int op, Comm *comm, Stream *) {
    return comm->sum(src, count, dst, 0, count, type, op);
}

int ncclReduce(uintptr_t src, uintptr_t dst, size_t count, int type, int op, int root, Comm *comm, Stream *) {
    return comm->sum(src, count, dst, 0, comm->rank == root ? count : 0, type, op);
}

int ncclReduceScatter(uintptr_t src, uintptr_t dst, size_t count, int type, int op, Comm *comm, Stream *) {
    return comm->sum(src, count * comm->size, dst, count * comm->rank, count, type, op);
}

}
