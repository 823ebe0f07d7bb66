// The state of the fake driver: four GPUs that share one pool of memory in each process.
//
// It is strict where a real GPU would hide a mistake: the host cannot touch device addresses, and queued work runs
// only once somebody asks after it, unless work follows that the host can watch without asking. Settings:
//
//   FAKE_CUDA_PINNABLE  the most bytes that can be pinned at once
//   FAKE_CUDA_VERSION   the driver's version; 0 makes it the toolkit's stub
//   FAKE_CUDA_MAJOR     the first digit of the GPUs' compute capability
//   FAKE_CUDA_NO_IPC    if 1, no process can map another's memory
//   FAKE_CUDA_FAULT     the error that the tests' faulty kernel causes
//   FAKE_CUDA_DELAY     the microseconds that a question about a pointer takes
#pragma once
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <vector>

enum Code : int {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, STUB_LIBRARY = 34, INVALID_CONTEXT = 201,
    NOT_READY = 600, ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
};

constexpr int DEVICES = 4;
constexpr size_t TOTAL = size_t(2) << 30, STREAM_BYTES = 1 << 20, MODULE_BYTES = 48 << 20, CONTEXT_BYTES = 64 << 20;

struct Stream;

struct Context {
    int device;
    uint64_t id;
    bool is_locked; // by a free that waits for the context's streams
    Stream *legacy; // the default stream, once it has been used
};

enum Kind { PLAIN, POOLED, MANAGED, MAPPED, PINNED };

struct Allocation {
    Kind kind;
    size_t len;
    char *bytes;
    Context *context;
    uint64_t id;
    int file;
    int exporter; // the process whose memory is mapped
};

// It says whether it is done, and may then be run again.
typedef std::function<bool()> Work;

// Work from several streams runs in the order in which it was captured.
struct Graph {
    uint64_t id;
    std::vector<Work> work;
    bool is_global, is_invalid;
};

struct Stream {
    Context *context;
    uint64_t id;
    std::deque<Work> queue;
    size_t watched; // the pieces of work that must run without being asked after
    Graph *capture;
};

struct Event {
    Stream *stream;
    uint64_t recorded, passed;
    bool was_asked;
    Graph *capture;
    double millis;
};

typedef std::unique_lock<std::recursive_mutex> Guard;

inline std::recursive_mutex big_lock;
inline std::map<uintptr_t, Allocation> allocations;
inline std::set<Stream *> streams;
inline size_t used;
inline uint64_t last_id;
inline Code sticky;

inline int frees_in_progress;

#define LOCKED std::unique_lock guard(big_lock)
#define HEALTHY LOCKED; if (sticky) return sticky

inline std::pair<const uintptr_t, Allocation> *allocation_at(uintptr_t address) {
    auto next = allocations.upper_bound(address);
    if (next == allocations.begin()) return nullptr;
    --next;
    return address < next->first + next->second.len ? &*next : nullptr;
}

// Where the bytes really are; null unless they lie within one allocation.
inline char *behind(uintptr_t address, size_t len) {
    auto *found = allocation_at(address);
    bool fits = found && address + len <= found->first + found->second.len;
    return fits ? found->second.bytes + (address - found->first) : nullptr;
}

inline int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

inline thread_local std::vector<Context *> current;

// These are in streams.cpp.
Stream *resolve(Stream *stream);
bool run(Stream *stream);
bool run_all(Context *context);
Code await(Guard &guard, std::function<bool()> done);
Code enqueue(Guard &guard, Stream *stream, Work work);
Code enqueue_watched(Guard &guard, Stream *stream, Work work);
// For work that may wait: it gets a thread, and runs without the lock.
Code enqueue_waiting(Guard &guard, Stream *stream, std::function<void()> work);
// Whether a call that could disturb a capture is refused, which ruins that capture.
bool disturbs_capture();

#define OUTSIDE_CAPTURE HEALTHY; if (disturbs_capture()) return CAPTURE_UNSUPPORTED
