/* Events. The card stamps one when its stream comes to it and its context has the card, so the time
 * between two includes whatever other processes ran meanwhile.
 *
 * With $SIMCARD_NO_EVENTS, none can be created.
 */
#include "driver.h"

/* In nanoseconds. A record costs both the host and the stream. Each stamp is late by up to JITTER. */
#define RECORD 2500
#define QUERY 500
#define JITTER 20000

struct CUevent_st {
    CUcontext context;
    unsigned life;
    bool recorded, captured;
    CUstream stream;
    ticket stamp;
};

static _Atomic uint64_t records;

/* Lets a test see whether a hook has recorded any. */
uint64_t simcard_events_recorded(void) {
    return records;
}

static CUevent alive(CUevent event) {
    if (event->life != event->context->life)
        abort();
    return event;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context;
    CHECK(current_context(&context));
    if (getenv("SIMCARD_NO_EVENTS"))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *event = malloc(sizeof **event);
    **event = (struct CUevent_st){context, context->life};
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    alive(event)->life = 0;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    if (alive(event)->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->captured = stream->capture != NULL;
    if (event->captured) {
        graph_add(stream->capture, CU_GRAPH_NODE_TYPE_EVENT_RECORD, 0);
        return CUDA_SUCCESS;
    }
    records++;
    host_spends(RECORD);
    stream_run(stream, (struct work){STAMP, RECORD});
    event->stream = stream;
    event->stamp = stream->last;
    event->recorded = true;
    return CUDA_SUCCESS;
}
TWIN(cuEventRecord, (CUevent event, CUstream stream), event, PER_THREAD(stream))

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    if (!stream->capture)
        stream_run(stream, (struct work){AFTER_WORK, .target = alive(event)->stamp});
    return CUDA_SUCCESS;
}
TWIN(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), PER_THREAD(stream), event, flags)

/* The lateness follows from the ticket, so that an event reads the same each time. */
static CUresult read_stamp(CUevent event, int64_t *time) {
    CHECK(alive(event)->captured ? CUDA_ERROR_CAPTURED_EVENT : unsafe_during_capture());
    *time = 0;
    if (!engine_ended(event->stamp, time))
        return CUDA_ERROR_NOT_READY;
    uint64_t mixed = event->stamp * 0x9e3779b97f4a7c15u;
    mixed = (mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9u;
    *time += (mixed >> 32) % JITTER;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    host_spends(QUERY);
    return read_stamp(event, &(int64_t){0});
}

CUresult cuEventSynchronize(CUevent event) {
    CHECK(unsafe_during_capture());
    engine_wait(alive(event)->stamp);
    pools_synchronized();
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop) {
    int64_t began, ended;
    CHECK(start->recorded && stop->recorded ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE);
    host_spends(QUERY);
    CHECK(read_stamp(stop, &ended) ?: read_stamp(start, &began));
    bool are_in_order = start->stream == stop->stream && start->stamp < stop->stamp;
    *milliseconds = (are_in_order ? MAX(ended - began, 0) : ended - began) / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent stop) {
    return cuEventElapsedTime(milliseconds, start, stop);
}
