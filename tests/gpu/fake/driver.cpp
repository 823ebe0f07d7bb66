// A stand-in for libcuda.so.1 with just the functions that Allhands and its tests call: its contexts and its memory.
#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>
#include <vector>

#include "machine.h"

struct Handle {
    int process, file;
    size_t len;
    char padding[48];
};

static bool is_initialized;
static Context primaries[DEVICES] = {{0, 100}, {1, 101}, {2, 102}, {3, 103}};

static int version() { return setting("FAKE_CUDA_VERSION", 12000); }

static Code add(uintptr_t *address, Kind kind, size_t len, int file = -1) {
    const char *pinnable = getenv("FAKE_CUDA_PINNABLE");
    if (current.empty()) return INVALID_CONTEXT;
    if (kind == PINNED ? pinnable && len > strtoul(pinnable, nullptr, 10) : len > TOTAL - used) return OUT_OF_MEMORY;
    if (file < 0 && ftruncate(file = memfd_create("fake-gpu", MFD_CLOEXEC), len)) return OUT_OF_MEMORY;
    auto *bytes = (char *)mmap(nullptr, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    *address = uintptr_t(kind == PINNED ? bytes : mmap(nullptr, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    allocations[*address] = {kind, len, bytes, current.back(), ++last_id, file};
    used += kind == PINNED ? 0 : len;
    return OK;
}

static void forget(uintptr_t address) {
    const Allocation gone = allocations[address];
    allocations.erase(address);
    used -= gone.kind == PINNED ? 0 : gone.len;
    if (gone.file >= 0) munmap(gone.bytes, gone.len), close(gone.file);
    if (gone.kind != PINNED) munmap((void *)address, gone.len);
}

static Code drop(uintptr_t address) {
    OUTSIDE_CAPTURE;
    if (!allocations.count(address)) return INVALID_VALUE;
    Allocation gone = allocations[address];
    gone.context->is_locked = true, frees_in_progress++;
    await(guard, [&] { return run_all(gone.context); });
    gone.context->is_locked = false, frees_in_progress--;
    if (sticky) return sticky;
    return forget(address), OK;
}

static Code transfer(char *to, const char *from, size_t len) {
    if (len && !(to && from)) return INVALID_VALUE;
    return memmove(to, from, len), OK;
}

// A copy that involves the host follows the default stream's work, and is done on return.
static Code transfer_in_turn(Guard &guard, char *to, const char *from, size_t len) {
    if (current.empty()) return INVALID_CONTEXT;
    if (await(guard, [] { return run(resolve(nullptr)); })) return sticky;
    return transfer(to, from, len);
}

// As on a real GPU, this returns before the memory has changed.
static Code fill(uintptr_t address, uint32_t word, size_t count) {
    HEALTHY;
    auto *words = (uint32_t *)behind(address, count * sizeof word);
    if (count && !words) return INVALID_VALUE;
    return enqueue(guard, nullptr, [=] { return std::fill_n(words, count, word), true; });
}

extern "C" {

Code cuInit(unsigned) { return (is_initialized = version()) ? OK : STUB_LIBRARY; }
Code cuDriverGetVersion(int *answer) { return (*answer = version()) ? OK : STUB_LIBRARY; }
Code cuDeviceGetCount(int *count) { return *count = DEVICES, OK; }
Code cuDeviceGetAttribute(int *value, int name, int) {
    constexpr int MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76;
    return *value = name == MULTIPROCESSORS ? 8 : name == MAJOR ? setting("FAKE_CUDA_MAJOR", 9) : name == MINOR ? 1 : 100000, OK;
}
Code cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, device + 1, 16), OK; }
Code cuGetErrorName(Code code, const char **name) {
    *name = code == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : code == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_OTHER";
    return OK;
}

Code cuDevicePrimaryCtxRetain(Context **context, int device) { return *context = &primaries[device], OK; }
Code cuDevicePrimaryCtxRelease_v2(int) { return OK; }
Code cuCtxCreate_v2(Context **context, unsigned, int device) {
    HEALTHY;
    // It needs the driver to itself.
    await(guard, [] { return frees_in_progress == 0; });
    if (CONTEXT_BYTES > TOTAL - used) return OUT_OF_MEMORY;
    return used += CONTEXT_BYTES, current.push_back(*context = new Context{device, 1000 + ++last_id}), OK;
}
Code cuCtxDestroy_v2(Context *context) { LOCKED; return used -= CONTEXT_BYTES, context->id = 0, OK; }
Code cuCtxPushCurrent_v2(Context *context) { return current.push_back(context), OK; }
Code cuCtxPopCurrent_v2(Context **context) { return *context = current.back(), current.pop_back(), OK; }
Code cuCtxSetCurrent(Context *context) { return current = {context}, OK; }
Code cuCtxSynchronize() { HEALTHY; return await(guard, [] { return run_all(current.back()); }); }
Code cuCtxGetCurrent(Context **context) { return *context = current.empty() ? nullptr : current.back(), OK; }
Code cuCtxGetDevice(int *device) { return *device = current.back()->device, OK; }
Code cuCtxGetId(Context *context, uint64_t *id) { return *id = context->id, OK; }
Code cuCtxSetLimit(int, size_t) { return OK; }
Code cuCtxEnablePeerAccess(Context *, unsigned) { return OK; }

Code cuMemGetInfo_v2(size_t *free, size_t *total) { HEALTHY; return *free = TOTAL - used, *total = TOTAL, OK; }
Code cuMemAlloc_v2(uintptr_t *address, size_t len) { OUTSIDE_CAPTURE; return add(address, PLAIN, len); }
Code cuMemAllocAsync(uintptr_t *address, size_t len, Stream *) { HEALTHY; return add(address, POOLED, len); }
Code cuMemAllocManaged(uintptr_t *address, size_t len, unsigned) { OUTSIDE_CAPTURE; return add(address, MANAGED, len); }
Code cuMemHostAlloc(uintptr_t *address, size_t len, unsigned) { OUTSIDE_CAPTURE; return add(address, PINNED, len); }
Code cuMemHostRegister_v2(char *start, size_t len, unsigned) {
    OUTSIDE_CAPTURE;
    return allocations[uintptr_t(start)] = {PINNED, len, start, current.back(), ++last_id, -1}, OK;
}
Code cuMemHostUnregister(uintptr_t address) { return drop(address); }
Code cuMemHostGetDevicePointer_v2(uintptr_t *address, uintptr_t start, unsigned) { return *address = start, OK; }
// A graph keeps its memory.
Code cuMemFreeAsync(uintptr_t address, Stream *stream) {
    HEALTHY;
    return resolve(stream)->capture ? OK : enqueue_watched(guard, stream, [=] { return forget(address), true; });
}
Code cuMemFree_v2(uintptr_t address) { return drop(address); }
Code cuMemFreeHost(uintptr_t address) { return drop(address); }
// Only new memory is cleared, and that holds zeros already.
Code cuMemsetD8_v2(uintptr_t, char byte, size_t) { HEALTHY; return byte ? INVALID_VALUE : OK; }
Code cuMemsetD8Async(uintptr_t address, char byte, size_t len, Stream *) { return cuMemsetD8_v2(address, byte, len); }
Code cuMemsetD32_v2(uintptr_t address, uint32_t word, size_t count) { return fill(address, word, count); }
Code cuMemcpyHtoD_v2(uintptr_t to, char *from, size_t len) { HEALTHY; return transfer_in_turn(guard, behind(to, len), from, len); }
Code cuMemcpyDtoH_v2(char *to, uintptr_t from, size_t len) { HEALTHY; return transfer_in_turn(guard, to, behind(from, len), len); }
struct Side2D { size_t x, y; unsigned memory; char *host; uintptr_t device; void *array; size_t pitch; };
struct Copy2D { Side2D from, to; size_t width, height; };
Code cuMemcpy2DUnaligned_v2(Copy2D *copy) {
    HEALTHY;
    if (copy->from.pitch < copy->width || copy->to.pitch < copy->width) return INVALID_VALUE;
    auto row = [&](Side2D &side, size_t y) { return side.memory == 1 ? side.host + y * side.pitch : behind(side.device + y * side.pitch, copy->width); };
    for (size_t y = 0; y < copy->height; y++)
        if (Code code = transfer_in_turn(guard, row(copy->to, y), row(copy->from, y), copy->width)) return code;
    return OK;
}
Code cuMemcpy(char *to, char *from, size_t len) {
    HEALTHY;
    auto anywhere = [&](char *start) { return allocation_at(uintptr_t(start)) ? behind(uintptr_t(start), len) : start; };
    return transfer_in_turn(guard, anywhere(to), anywhere(from), len);
}
Code cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t len, Stream *stream) {
    HEALTHY;
    if (!behind(to, len) || !behind(from, len)) return INVALID_VALUE;
    await(guard, [&] { return !allocation_at(to)->second.context->is_locked && !allocation_at(from)->second.context->is_locked; });
    return enqueue(guard, stream, [=] { return transfer(behind(to, len), behind(from, len), len) ? sticky = ILLEGAL_ADDRESS : true; });
}

Code cuPointerGetAttributes(unsigned count, int *names, void **values, uintptr_t address) {
    if (int delay = setting("FAKE_CUDA_DELAY", 0)) usleep(delay);
    LOCKED;
    auto *found = allocation_at(address);
    for (unsigned index = 0; found && index < count; index++) {
        const Allocation &it = found->second;
        switch (names[index]) {
        case 1: *(Context **)values[index] = it.kind == POOLED ? nullptr : it.context; break;
        case 2: *(int *)values[index] = it.kind == PINNED ? 1 : 2; break;
        case 7: *(uint64_t *)values[index] = it.id; break;
        case 8: *(int *)values[index] = it.kind == MANAGED; break;
        case 9: *(int *)values[index] = it.context->device; break;
        case 10: *(int *)values[index] = it.kind == PLAIN; break;
        case 11: *(uintptr_t *)values[index] = found->first; break;
        case 12: *(size_t *)values[index] = it.len; break;
        }
    }
    return is_initialized ? OK : version() ? NOT_INITIALIZED : STUB_LIBRARY;
}

Code cuIpcGetMemHandle(Handle *handle, uintptr_t address) {
    HEALTHY;
    if (setting("FAKE_CUDA_NO_EXPORT", 0)) return INVALID_VALUE;
    if (!allocations.count(address) || allocations[address].kind != PLAIN) return INVALID_VALUE;
    return *handle = {getpid(), allocations[address].file, allocations[address].len}, OK;
}
Code cuIpcOpenMemHandle_v2(uintptr_t *address, Handle handle, unsigned) {
    HEALTHY;
    if (handle.process == getpid() || setting("FAKE_CUDA_NO_IPC", 0)) return INVALID_CONTEXT;
    int file = open(("/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file)).c_str(), O_RDWR);
    // Only one context on a GPU may map a process's memory.
    for (auto &[_, it] : allocations)
        if (it.exporter == handle.process && it.context != current.back() && it.context->device == current.back()->device) return INVALID_VALUE;
    if (Code code = file < 0 ? INVALID_VALUE : add(address, MAPPED, handle.len, file)) return code;
    return allocations[*address].exporter = handle.process, OK;
}
Code cuIpcCloseMemHandle(uintptr_t address) { return drop(address); }

}
