// A stand-in for libnccl.so.2. Its work runs in stream order, and it sums only 32-bit integers and floats.
#include <algorithm>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <pthread.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>
#include <vector>

#include "machine.h"

constexpr size_t MAX_RANKS = 4, MAX_BYTES = 16 << 20;
constexpr int INT32 = 2, FLOAT32 = 7, SUM = 0, INVALID_USAGE = 5, IN_PROGRESS = 7;

struct Id {
    char path[128];
};

struct Config {
    size_t size;
    unsigned magic, version;
    int blocking;
};

struct Mailbox {
    std::atomic<bool> is_full;
    char bytes[MAX_BYTES];
};

struct Table {
    std::atomic<uint64_t> arrivals;
    char inputs[MAX_RANKS][MAX_BYTES];
    Mailbox mailboxes[MAX_RANKS][MAX_RANKS];
};

static char *bytes_at(uintptr_t address, size_t len) {
    LOCKED;
    return behind(address, len);
}

// The work that this process has submitted and that has not ended.
static std::atomic<int> unfinished;

struct Comm {
    Table *table;
    int rank, size;
    uint64_t rounds;
    std::atomic<bool> is_aborted;
    bool has_settled;

    void meet() {
        for (table->arrivals++, rounds++; table->arrivals < rounds * size && !is_aborted;) usleep(20);
    }

    // A non-blocking communicator must be seen to be ready before each call.
    int submit(Stream *stream, std::function<void()> work) {
        LOCKED;
        if (is_aborted || !std::exchange(has_settled, false)) return INVALID_USAGE;
        if (unfinished++ && getenv("FAKE_NCCL_ONE_AT_A_TIME")) return INVALID_USAGE;
        return enqueue_waiting(guard, stream, [work] { work(), unfinished--; }) ? INVALID_USAGE : IN_PROGRESS;
    }

    // Shows this rank's input to all, and lets `deliver` write the output.
    int exchange(Stream *stream, uintptr_t src, size_t src_len, uintptr_t dst, size_t dst_len, std::function<void(char *)> deliver) {
        char *input = bytes_at(src, src_len), *output = bytes_at(dst, dst_len);
        if ((src_len && !input) || (dst_len && !output)) return INVALID_USAGE;
        return submit(stream, [=, this] {
            memcpy(table->inputs[rank], input, src_len);
            meet();
            if (dst_len) deliver(output);
            meet();
        });
    }

    template <class T> void add_up(T *output, size_t first, size_t count) {
        std::fill_n(output, count, 0);
        for (int peer = 0; peer < size; peer++)
            for (size_t at = 0; at < count; at++) output[at] += ((T *)table->inputs[peer])[first + at];
    }

    int sum(Stream *stream, uintptr_t src, size_t total, uintptr_t dst, size_t first, size_t count, int type, int op) {
        if ((type != INT32 && type != FLOAT32) || op != SUM) return INVALID_USAGE;
        return exchange(stream, src, 4 * total, dst, 4 * count, [=, this](char *output) {
            type == INT32 ? add_up((uint32_t *)output, first, count) : add_up((float *)output, first, count);
        });
    }
};

struct Message {
    bool is_send;
    char *start;
    size_t len;
    Mailbox *mailbox;
};

static thread_local struct {
    Comm *comm;
    Stream *stream;
    std::vector<Message> messages;
} group;

// Receives go first, so that one which overwrites the data of a send shows.
static void deliver(Comm *comm, std::vector<Message> messages) {
    std::stable_partition(messages.begin(), messages.end(), [](auto &message) { return !message.is_send; });
    for (; !messages.empty() && !comm->is_aborted; usleep(20)) {
        std::set<Mailbox *> tried;
        std::erase_if(messages, [&](const Message &it) {
            if (!tried.insert(it.mailbox).second || it.mailbox->is_full == it.is_send) return false;
            it.is_send ? memcpy(it.mailbox->bytes, it.start, it.len) : memcpy(it.start, it.mailbox->bytes, it.len);
            return it.mailbox->is_full = it.is_send, true;
        });
    }
}

static int add_to_group(Comm *comm, Stream *stream, Message message) {
    group.comm = comm, group.stream = stream;
    return message.start ? (group.messages.push_back(message), 0) : INVALID_USAGE;
}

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

int ncclGetVersion(int *version) { return *version = setting("FAKE_NCCL_VERSION", 21400), 0; }
const char *ncclGetErrorString(int) { return "invalid usage"; }
int ncclCommAbort(Comm *comm) { return comm->is_aborted = true, 0; }

int ncclCommGetAsyncError(Comm *comm, int *state) {
    comm->has_settled = comm->table->arrivals >= uint64_t(comm->size);
    return *state = comm->has_settled ? 0 : IN_PROGRESS, 0;
}

int ncclGetUniqueId(Id *id) {
    int file = memfd_create("fake-nccl", MFD_CLOEXEC);
    snprintf(id->path, sizeof id->path, "/proc/%d/fd/%d", getpid(), file);
    return ftruncate(file, sizeof(Table));
}

int ncclCommInitRank(Comm **, int, Id, int) { return INVALID_USAGE; }

int ncclCommInitRankConfig(Comm **comm, int size, Id id, int rank, Config *config) {
    if (!is_fit_thread() || config->magic != 0xcafebeef || config->blocking) return INVALID_USAGE;
    auto *table = (Table *)mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, open(id.path, O_RDWR), 0);
    *comm = new Comm{table, rank, size, 1};
    return table->arrivals++, IN_PROGRESS;
}

int ncclAllGather(uintptr_t src, uintptr_t dst, size_t bytes, int, Comm *comm, Stream *stream) {
    return comm->exchange(stream, src, bytes, dst, bytes * comm->size, [=](char *output) {
        for (int peer = 0; peer < comm->size; peer++) memcpy(output + peer * bytes, comm->table->inputs[peer], bytes);
    });
}

int ncclBroadcast(uintptr_t src, uintptr_t dst, size_t bytes, int, int root, Comm *comm, Stream *stream) {
    return comm->exchange(stream, src, bytes, dst, bytes, [=](char *output) { memcpy(output, comm->table->inputs[root], bytes); });
}

int ncclAllReduce(uintptr_t src, uintptr_t dst, size_t count, int type, int op, Comm *comm, Stream *stream) {
    return comm->sum(stream, src, count, dst, 0, count, type, op);
}

int ncclReduce(uintptr_t src, uintptr_t dst, size_t count, int type, int op, int root, Comm *comm, Stream *stream) {
    return comm->sum(stream, src, count, dst, 0, comm->rank == root ? count : 0, type, op);
}

int ncclReduceScatter(uintptr_t src, uintptr_t dst, size_t count, int type, int op, Comm *comm, Stream *stream) {
    return comm->sum(stream, src, count * comm->size, dst, count * comm->rank, count, type, op);
}

int ncclGroupStart() { return group.messages.clear(), 0; }

int ncclSend(uintptr_t address, size_t bytes, int, int peer, Comm *comm, Stream *stream) {
    return add_to_group(comm, stream, {true, bytes_at(address, bytes), bytes, &comm->table->mailboxes[comm->rank][peer]});
}

int ncclRecv(uintptr_t address, size_t bytes, int, int peer, Comm *comm, Stream *stream) {
    return add_to_group(comm, stream, {false, bytes_at(address, bytes), bytes, &comm->table->mailboxes[peer][comm->rank]});
}

int ncclGroupEnd() {
    if (group.messages.empty()) return 0;
    return group.comm->submit(group.stream, [comm = group.comm, messages = group.messages] { deliver(comm, messages); });
}

}
