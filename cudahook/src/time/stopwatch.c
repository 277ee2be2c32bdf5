#include "time/stopwatch.h"

static bool enter(CUcontext context, CUstreamCaptureMode *mode) {
    if (!context || DRIVER(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS)
        return false;
    *mode = capture_relax();
    return true;
}

static void leave(CUstreamCaptureMode mode) {
    CUcontext context;
    capture_restore(mode);
    DRIVER(cuCtxPopCurrent_v2, &context);
}

void stopwatch_discard(struct stopwatch *watch) {
    CUstreamCaptureMode mode;
    if (enter(watch->context, &mode)) {
        if (watch->start)
            DRIVER(cuEventDestroy_v2, watch->start);
        if (watch->stop)
            DRIVER(cuEventDestroy_v2, watch->stop);
        leave(mode);
    }
    *watch = (struct stopwatch){0};
}

static CUresult make_events(struct stopwatch *watch, CUcontext context) {
    CUstreamCaptureMode mode;
    stopwatch_discard(watch);
    if (!enter(context, &mode))
        return CUDA_ERROR_INVALID_VALUE;
    watch->context = context;
    CUresult result = DRIVER(cuEventCreate, &watch->start, CU_EVENT_DEFAULT)
                          ?: DRIVER(cuEventCreate, &watch->stop, CU_EVENT_DEFAULT);
    leave(mode);
    if (result != CUDA_SUCCESS)
        stopwatch_discard(watch);
    return result;
}

CUresult stopwatch_start(struct stopwatch *watch, CUcontext context, CUstream stream) {
    CUresult result = context && context == watch->context ? CUDA_SUCCESS : make_events(watch, context);
    return result ?: DRIVER(cuEventRecord, watch->start, stream);
}

CUresult stopwatch_stop(struct stopwatch *watch, CUstream stream) {
    return DRIVER(cuEventRecord, watch->stop, stream);
}

/* With no `from`, this only asks whether the card has come to `to`. */
static CUresult read_events(CUcontext context, CUevent from, CUevent to, nanos *length) {
    CUstreamCaptureMode mode;
    float milliseconds = 0;
    if (!enter(context, &mode))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = DRIVER(cuEventQuery, to);
    if (from && result == CUDA_SUCCESS)
        result = DRIVER(cuEventElapsedTime, &milliseconds, from, to);
    leave(mode);
    *length = (nanos)((double)milliseconds * (double)MILLISECOND);
    return result;
}

bool stopwatch_has_started(const struct stopwatch *watch) {
    return read_events(watch->context, NULL, watch->start, &(nanos){0}) == CUDA_SUCCESS;
}

CUresult stopwatch_read(const struct stopwatch *watch, nanos *length) {
    return read_events(watch->context, watch->start, watch->stop, length);
}

CUresult stopwatch_read_gap(const struct stopwatch *earlier, const struct stopwatch *watch, nanos *length) {
    return read_events(watch->context, earlier->stop, watch->start, length);
}

CUresult stopwatch_read_between_stops(const struct stopwatch *other, const struct stopwatch *watch,
                                      nanos *length) {
    return read_events(watch->context, other->stop, watch->stop, length);
}
