// The fake driver's streams, events and graphs.
#include <chrono>
#include <condition_variable>
#include <memory>
#include <thread>
#include <unistd.h>
#include <utility>

#include "machine.h"

enum Mode { GLOBAL, THREAD_LOCAL, RELAXED };

static thread_local int mode = GLOBAL;
static thread_local Graph *own_capture;
static bool is_exiting;

// The handles 0 and 1 name the default stream of the current context.
Stream *resolve(Stream *stream) {
    if (uintptr_t(stream) > 1) return stream;
    Context *context = current.back();
    if (!context->legacy) streams.insert(context->legacy = new Stream{context, ++last_id});
    return context->legacy;
}

bool run(Stream *stream) {
    while (stream && !stream->queue.empty() && !sticky && stream->queue.front()()) stream->queue.pop_front();
    return !stream || stream->queue.empty() || sticky;
}

bool run_all(Context *context) {
    bool is_idle = true;
    for (Stream *stream : streams) is_idle &= stream->context != context || run(stream);
    return is_idle;
}

Code await(Guard &guard, std::function<bool()> done) {
    while (!done()) guard.unlock(), usleep(50), guard.lock();
    return sticky;
}

static Code await_unlocked(Guard &guard, Context *context) {
    return await(guard, [&] { return !context->is_locked; });
}

// Starts the thread that runs watched work, and gives what wakes it.
static std::condition_variable_any &runner() {
    static auto *has_work = [] {
        auto *has_work = new std::condition_variable_any;
        atexit([] { LOCKED; is_exiting = true; });
        std::thread([has_work] {
            for (LOCKED; !is_exiting;) {
                bool is_busy = false;
                for (Stream *stream : streams) is_busy |= stream->watched && !run(stream) && stream->watched;
                if (is_busy) has_work->wait_for(guard, std::chrono::microseconds(100));
                else has_work->wait(guard);
            }
        }).detach();
        return has_work;
    }();
    return *has_work;
}

Code enqueue(Guard &guard, Stream *stream, Work work) {
    if (current.empty() || current.back() != (stream = resolve(stream))->context) return INVALID_CONTEXT;
    if (stream->capture) return stream->capture->work.push_back(work), OK;
    await_unlocked(guard, stream->context);
    stream->queue.push_back(work);
    return sticky;
}

Code enqueue_watched(Guard &guard, Stream *stream, Work work) {
    if (Code code = enqueue(guard, stream, work); code || (stream = resolve(stream))->capture) return code;
    stream->watched++;
    stream->queue.push_back([stream] { return stream->watched--, true; });
    return runner().notify_one(), OK;
}

Code enqueue_waiting(Guard &guard, Stream *stream, std::function<void()> work) {
    auto is_done = std::make_shared<std::shared_ptr<std::atomic<bool>>>();
    return enqueue_watched(guard, stream, [=] {
        if (!*is_done) {
            *is_done = std::make_shared<std::atomic<bool>>();
            std::thread([work, is_done = *is_done] { work(), *is_done = true, runner().notify_one(); }).detach();
        }
        return **is_done && (is_done->reset(), true);
    });
}

bool disturbs_capture() {
    bool disturbs = false;
    for (Stream *stream : streams) {
        Graph *graph = stream->capture;
        if (graph && mode != RELAXED && (graph == own_capture || (graph->is_global && mode == GLOBAL))) disturbs = graph->is_invalid = true;
    }
    return disturbs;
}

extern "C" {

Code cuStreamCreate(Stream **stream, unsigned) {
    HEALTHY;
    if (STREAM_BYTES > TOTAL - used) return OUT_OF_MEMORY;
    return used += STREAM_BYTES, streams.insert(*stream = new Stream{current.back(), ++last_id}), OK;
}
Code cuStreamDestroy_v2(Stream *stream) { LOCKED; return used -= STREAM_BYTES, run(stream), streams.erase(stream), OK; }
Code cuStreamGetCtx(Stream *stream, Context **context) {
    LOCKED;
    return uintptr_t(stream) <= 1 && current.empty() ? INVALID_CONTEXT : (*context = resolve(stream)->context, OK);
}
Code cuStreamGetId(Stream *stream, uint64_t *id) { LOCKED; return *id = resolve(stream)->id, OK; }
Code cuStreamQuery(Stream *stream) { OUTSIDE_CAPTURE; return run(resolve(stream)) ? sticky : NOT_READY; }
Code cuStreamSynchronize(Stream *stream) { OUTSIDE_CAPTURE; return await(guard, [&] { return run(resolve(stream)); }); }
Code cuStreamWaitValue32_v2(Stream *stream, volatile uint32_t *word, uint32_t value, unsigned any_bit) {
    HEALTHY;
    if (!behind(uintptr_t(word), 4)) return INVALID_VALUE;
    return enqueue(guard, stream, [=] { return any_bit ? (*word & value) != 0 : int32_t(*word - value) >= 0; });
}
Code cuStreamWriteValue32_v2(Stream *stream, uint32_t *word, uint32_t value, unsigned) {
    HEALTHY;
    if (!behind(uintptr_t(word), 4)) return INVALID_VALUE;
    return enqueue_watched(guard, stream, [=] { return std::atomic_ref(*word) = value, true; });
}
Code cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *data) {
    HEALTHY;
    return enqueue_watched(guard, stream, [=] { return function(data), true; });
}

Code cuEventCreate(Event **event, unsigned) { HEALTHY; return *event = new Event{}, await_unlocked(guard, current.back()); }
Code cuEventDestroy_v2(Event *) { LOCKED; return await_unlocked(guard, current.back()), OK; }
Code cuEventRecord(Event *event, Stream *stream) {
    HEALTHY;
    if ((event->capture = resolve(stream)->capture)) return OK;
    event->stream = resolve(stream), event->was_asked = false;
    return enqueue(guard, stream, [event, number = ++event->recorded] {
        event->millis = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
        return event->passed = std::max(event->passed, number);
    });
}
Code cuEventQuery(Event *event) {
    OUTSIDE_CAPTURE;
    if (std::exchange(event->was_asked, true)) run(event->stream);
    return sticky || event->passed == event->recorded ? sticky : NOT_READY;
}
Code cuEventSynchronize(Event *event) {
    OUTSIDE_CAPTURE;
    Stream *stream = event->stream;
    while (!sticky && event->passed != event->recorded && stream->queue.front()()) stream->queue.pop_front();
    return await(guard, [&] { return event->passed == event->recorded || run(stream); });
}
Code cuEventElapsedTime(float *millis, Event *start, Event *end) {
    HEALTHY;
    return start->passed == start->recorded && end->passed == end->recorded ? (*millis = end->millis - start->millis, OK) : NOT_READY;
}
Code cuStreamWaitEvent(Stream *stream, Event *event, unsigned) {
    HEALTHY;
    if (event->capture) return resolve(stream)->capture = event->capture, OK;
    return enqueue(guard, stream, [event, other = event->stream, number = event->recorded] {
        return event->passed >= number || (run(other), event->passed >= number);
    });
}

Code cuThreadExchangeStreamCaptureMode(int *other) { return std::swap(mode, *other), OK; }
Code cuStreamBeginCapture_v2(Stream *stream, int how) {
    HEALTHY;
    return stream->capture = own_capture = new Graph{++last_id, {}, how == GLOBAL}, OK;
}
Code cuStreamEndCapture(Stream *origin, Graph **graph) {
    HEALTHY;
    *graph = origin->capture, own_capture = nullptr;
    for (Stream *stream : streams)
        if (stream->capture == *graph) stream->capture = nullptr;
    return (*graph)->is_invalid ? CAPTURE_INVALIDATED : OK;
}
Code cuStreamGetCaptureInfo_v2(Stream *stream, int *status, uint64_t *id, void *, void *, void *) {
    HEALTHY;
    const Graph *graph = resolve(stream)->capture;
    return *status = graph ? 1 + graph->is_invalid : 0, *id = graph ? graph->id : 0, OK;
}
Code cuStreamIsCapturing(Stream *stream, int *status) { LOCKED; return *status = resolve(stream)->capture != nullptr, OK; }
Code cuGraphInstantiateWithFlags(Graph **runnable, Graph *graph, uint64_t) { HEALTHY; return *runnable = new Graph(*graph), OK; }
Code cuGraphUpload(Graph *, Stream *) { HEALTHY; return OK; }
Code cuGraphLaunch(Graph *graph, Stream *stream) {
    HEALTHY;
    for (const Work &work : graph->work)
        if (Code code = enqueue_watched(guard, stream, work)) return code;
    return OK;
}
Code cuGraphDestroy(Graph *graph) { return delete graph, OK; }
Code cuGraphExecDestroy(Graph *graph) { return delete graph, OK; }

}
