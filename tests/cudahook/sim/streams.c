/* Streams and capture. */
#include <unistd.h>

#include "driver.h"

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

/* With $SIMCARD_FREE_CALLS, calls and events take no time, so that the hook's own cost can be measured. */
static bool calls_are_free(void) {
    static int setting = -1;
    if (setting < 0)
        setting = getenv("SIMCARD_FREE_CALLS") != NULL;
    return setting;
}

void host_spends(int64_t length) {
    if (!calls_are_free())
        sleep_until(now() + length);
}

void stream_run(CUstream stream, struct work work) {
    if (!calls_are_free())
        stream->last = engine_queue(stream->context->device->card.uuid, stream, work);
}

struct watch {
    const volatile uint32_t *address;
    uint32_t value;
    ticket wait;
};

static void *watch_value(void *argument) {
    struct watch *watch = argument;
    while (*watch->address < watch->value)
        usleep(100);
    engine_signal(watch->wait);
    free(watch);
    return NULL;
}

/* The address is the host's, as if it were mapped to the card. A stream that waits leaves the card free. */
CUresult cuStreamWaitValue32_v2(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
    CUstream stream;
    pthread_t thread;
    CHECK(stream_for_work(handle, &stream));
    stream_run(stream, (struct work){AFTER_SIGNAL});
    struct watch *watch = malloc(sizeof *watch);
    *watch = (struct watch){(const uint32_t *)address, value, stream->last};
    REQUIRE(pthread_create(&thread, NULL, watch_value, watch) == 0);
    pthread_detach(thread);
    return CUDA_SUCCESS;
}
TWIN(cuStreamWaitValue32_v2, (CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags),
     PER_THREAD(stream), address, value, flags)

CUresult cuStreamQuery(CUstream handle) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream) ?: unsafe_during_capture());
    return engine_ended(stream->last, &(int64_t){0}) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
TWIN(cuStreamQuery, (CUstream stream), PER_THREAD(stream))

CUresult cuStreamSynchronize(CUstream handle) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    stream->invalidated = stream->capture != NULL;
    CHECK(stream->invalidated ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : unsafe_during_capture());
    engine_wait(stream->last);
    pools_synchronized();
    return CUDA_SUCCESS;
}
TWIN(cuStreamSynchronize, (CUstream stream), PER_THREAD(stream))

/* Memory is only numbers, so these copies only wait for the default stream. */
#define COPY(name, to_type, stream)                                                                          \
    CUresult name(to_type to, CUdeviceptr from, size_t bytes) {                                              \
        return cuStreamSynchronize(stream);                                                                  \
    }
COPY(cuMemcpy, CUdeviceptr, NULL)
COPY(cuMemcpy_ptds, CUdeviceptr, CU_STREAM_PER_THREAD)
COPY(cuMemcpyDtoH_v2, void *, NULL)
COPY(cuMemcpyDtoH_v2_ptds, void *, CU_STREAM_PER_THREAD)

CUresult cuCtxSynchronize_v2(CUcontext context) {
    CHECK(context ? CUDA_SUCCESS : current_context(&context));
    CHECK(ruin_captures(true));
    engine_wait_for_card(context->device->card.uuid);
    pools_synchronized();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    return cuCtxSynchronize_v2(NULL);
}
