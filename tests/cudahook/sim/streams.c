/* Streams, events, launches and capture. */
#include <unistd.h>

#include "driver.h"

/* A launch waits while this many of the process's kernels are queued, as it does on a real card. */
#define QUEUE_DEPTH 1024

struct CUevent_st {
    CUcontext context;
    unsigned life;
    int64_t at;
    const volatile uint32_t *waits_for;
    bool captured;
};

static _Atomic(CUstream) capturing;
static _Thread_local CUstreamCaptureMode thread_mode;

CUresult stream_of(CUstream handle, CUstream *stream) {
    static _Thread_local struct CUstream_st per_thread;
    CUcontext context;
    *stream = handle;
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return handle->context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    CHECK(current_context(&context));
    *stream = handle == CU_STREAM_PER_THREAD ? &per_thread : &context->legacy;
    (*stream)->context = context;
    return CUDA_SUCCESS;
}

/* The legacy stream waits for every blocking stream, which it cannot do for one that is capturing. */
static CUstream capture_in_the_way_of(CUstream stream) {
    if (!capturing || stream != &stream->context->legacy)
        return NULL;
    LOCKED;
    CUstream other = capturing;
    while (other && other->non_blocking)
        other = other->next_capturing;
    return other;
}

CUresult stream_for_work(CUstream handle, CUstream *stream) {
    CHECK(stream_of(handle, stream));
    CUstream other = capture_in_the_way_of(*stream);
    if (other)
        other->invalidated = true;
    return other                    ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
           : (*stream)->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                    : CUDA_SUCCESS;
}

static CUresult ruin_captures(bool all) {
    CUresult result = CUDA_SUCCESS;
    LOCKED;
    for (CUstream stream = capturing; stream; stream = stream->next_capturing) {
        bool own = pthread_equal(stream->capturer, pthread_self());
        if (all || (own ? stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED
                        : stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                              thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)) {
            stream->invalidated = true;
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return result;
}

CUresult unsafe_during_capture(void) {
    return !capturing || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED ? CUDA_SUCCESS : ruin_captures(false);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    *stream = calloc(1, sizeof **stream);
    (*stream)->non_blocking = flags & CU_STREAM_NON_BLOCKING;
    return current_context(&(*stream)->context);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    stream->context = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    CUstream stream;
    CHECK(stream_of(handle, &stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    LOCKED;
    CUstream stream;
    CHECK(stream_of(handle, &stream));
    if (stream->capture || stream == &stream->context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    stream->capture_mode = mode;
    stream->capturer = pthread_self();
    stream->next_capturing = capturing;
    capturing = stream;
    return cuGraphCreate(&stream->capture, 0);
}
TWIN(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), PER_THREAD(stream), mode)

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    LOCKED;
    CUstream stream;
    CHECK(stream_of(handle, &stream));
    CHECK(stream->capture ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE);
    if (capturing == stream)
        capturing = stream->next_capturing;
    for (CUstream other = capturing; other; other = other->next_capturing)
        if (other->next_capturing == stream)
            other->next_capturing = stream->next_capturing;
    *graph = stream->invalidated ? NULL : stream->capture;
    stream->capture = NULL;
    stream->invalidated = false;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
TWIN(cuStreamEndCapture, (CUstream stream, CUgraph *graph), PER_THREAD(stream), graph)

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    CUstream stream;
    CHECK(stream_of(handle, &stream));
    *status = stream->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
              : stream->capture   ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                  : CU_STREAM_CAPTURE_STATUS_NONE;
    return capture_in_the_way_of(stream) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

void stream_run(CUstream stream, int64_t length) {
    static int64_t queue[QUEUE_DEPTH];
    static _Atomic unsigned launches;
    int64_t *place = &queue[launches++ % QUEUE_DEPTH];
    sleep_until(*place);
    LOCKED;
    CUcontext context = stream->context;
    *place = stream->done_at = context->done_at = hardware_run(context->device->hardware, now(), length);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream handle,
                        void **parameters, void **extra) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    REQUIRE(function && x && y && z);
    int64_t length = parameters ? *(int64_t *)parameters[0] : 0;
    if (stream->capture)
        graph_add(stream->capture, CU_GRAPH_NODE_TYPE_KERNEL, length);
    else if (length)
        stream_run(stream, length);
    return CUDA_SUCCESS;
}
TWIN(cuLaunchKernel,
     (CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
      unsigned block_z, unsigned shared, CUstream stream, void **parameters, void **extra),
     function, x, y, z, block_x, block_y, block_z, shared, PER_THREAD(stream), parameters, extra)

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                                   unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                                   void **parameters) {
    return cuLaunchKernel(function, x, y, z, block_x, block_y, block_z, shared, stream, parameters, NULL);
}
TWIN(cuLaunchCooperativeKernel,
     (CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
      unsigned block_z, unsigned shared, CUstream stream, void **parameters),
     function, x, y, z, block_x, block_y, block_z, shared, PER_THREAD(stream), parameters)

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, 1, 1, 1, 0,
                          config->hStream, parameters, extra);
}

CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction function, void **parameters,
                               void **extra) {
    CUlaunchConfig changed = *config;
    changed.hStream = PER_THREAD(config->hStream);
    return cuLaunchKernelEx(&changed, function, parameters, extra);
}

/* The address is the host's, as if it were mapped to the card. */
CUresult cuStreamWaitValue32_v2(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    stream->waits_for = (const uint32_t *)address;
    return CUDA_SUCCESS;
}
TWIN(cuStreamWaitValue32_v2, (CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags),
     PER_THREAD(stream), address, value, flags)

static CUresult synchronize(int64_t until, const volatile uint32_t *waits_for) {
    while (waits_for && !*waits_for)
        usleep(100);
    sleep_until(until);
    pools_synchronized();
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    stream->invalidated = stream->capture != NULL;
    CHECK(stream->invalidated ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : unsafe_during_capture());
    return synchronize(stream->done_at, stream->waits_for);
}
TWIN(cuStreamSynchronize, (CUstream stream), PER_THREAD(stream))

CUresult cuCtxSynchronize(void) {
    CUcontext context;
    return current_context(&context) ?: ruin_captures(true) ?: synchronize(context->done_at, NULL);
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    return context ? ruin_captures(true) ?: synchronize(context->done_at, NULL) : cuCtxSynchronize();
}

static CUevent alive(CUevent event) {
    if (event->life != event->context->life)
        abort();
    return event;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context;
    CHECK(current_context(&context));
    *event = malloc(sizeof **event);
    **event = (struct CUevent_st){context, context->life};
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    alive(event)->life = 0;
    return CUDA_SUCCESS;
}

/* The card stamps an event when it comes to it: after the stream's own work, or else after whoever
 * has the card. */
CUresult cuEventRecord(CUevent event, CUstream handle) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    if (alive(event)->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->captured = stream->capture != NULL;
    if (event->captured)
        graph_add(stream->capture, CU_GRAPH_NODE_TYPE_EVENT_RECORD, 0);
    int64_t time = now(), free_at = hardware_free_at(stream->context->device->hardware);
    event->at = stream->done_at > time ? stream->done_at : MAX(time, free_at);
    event->waits_for = stream->waits_for;
    return CUDA_SUCCESS;
}
TWIN(cuEventRecord, (CUevent event, CUstream stream), event, PER_THREAD(stream))

CUresult cuEventQuery(CUevent event) {
    CHECK(alive(event)->captured ? CUDA_ERROR_CAPTURED_EVENT : unsafe_during_capture());
    return event->at > now() || (event->waits_for && !*event->waits_for) ? CUDA_ERROR_NOT_READY
                                                                         : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    return unsafe_during_capture() ?: synchronize(alive(event)->at, event->waits_for);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop) {
    CHECK(alive(start)->at && stop->at ? cuEventQuery(stop) : CUDA_ERROR_INVALID_HANDLE);
    *milliseconds = (stop->at - start->at) / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent stop) {
    return cuEventElapsedTime(milliseconds, start, stop);
}
