// The state of the fake driver: four GPUs that share one pool of memory in each process.
//
// It is strict where a real GPU would hide a mistake: the host cannot touch device addresses, and queued work runs
// only once somebody asks after it. Settings:
//
//   FAKE_CUDA_PINNABLE  the most bytes that can be pinned at once
//   FAKE_CUDA_VERSION   the driver's version; 0 makes it the toolkit's stub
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

enum Code : int {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, STUB_LIBRARY = 34, INVALID_CONTEXT = 201,
    NOT_READY = 600, ILLEGAL_ADDRESS = 700,
};

constexpr int DEVICES = 4;
constexpr size_t TOTAL = 1 << 30, STREAM_BYTES = 1 << 20, MODULE_BYTES = 48 << 20, CONTEXT_BYTES = 64 << 20;

struct Stream;

struct Context {
    int device;
    uint64_t id;
    bool is_locked; // by a free that waits for the context's streams
    Stream *legacy; // the default stream, once it has been used
};

enum Kind { PLAIN, POOLED, MAPPED, PINNED };

struct Allocation {
    Kind kind;
    size_t len;
    char *bytes;
    Context *context;
    uint64_t id;
    int file;
};

// Each piece of work says whether it is done.
struct Stream {
    Context *context;
    std::deque<std::function<bool()>> queue;
};

struct Event {
    Stream *stream;
    uint64_t recorded, passed;
    bool was_asked;
};

inline std::recursive_mutex big_lock;
inline std::map<uintptr_t, Allocation> allocations;
inline std::set<Stream *> streams;
inline size_t used;
inline uint64_t last_id;
inline Code sticky;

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
