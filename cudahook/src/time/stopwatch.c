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

static bool make_events(struct stopwatch *watch, CUcontext context) {
    CUstreamCaptureMode mode;
    stopwatch_discard(watch);
    if (!enter(context, &mode))
        return false;
    watch->context = context;
    CUresult result = DRIVER(cuEventCreate, &watch->start, CU_EVENT_DEFAULT)
                          ?: DRIVER(cuEventCreate, &watch->stop, CU_EVENT_DEFAULT);
    leave(mode);
    if (result != CUDA_SUCCESS)
        stopwatch_discard(watch);
    return result == CUDA_SUCCESS;
}

bool stopwatch_start(struct stopwatch *watch, CUstream stream) {
    CUcontext context;
    return DRIVER(cuStreamGetCtx, stream, &context) == CUDA_SUCCESS &&
           (context == watch->context || make_events(watch, context)) &&
           DRIVER(cuEventRecord, watch->start, stream) == CUDA_SUCCESS;
}

bool stopwatch_stop(struct stopwatch *watch, CUstream stream) {
    return DRIVER(cuEventRecord, watch->stop, stream) == CUDA_SUCCESS;
}

enum reading stopwatch_read(const struct stopwatch *watch, nanos *length) {
    CUstreamCaptureMode mode;
    float milliseconds = 0;
    if (!enter(watch->context, &mode))
        return LOST;
    CUresult result = DRIVER(cuEventQuery, watch->stop)
                          ?: DRIVER(cuEventElapsedTime, &milliseconds, watch->start, watch->stop);
    leave(mode);
    *length = milliseconds > 0 ? (nanos)((double)milliseconds * (double)MILLISECOND) : 0;
    return result == CUDA_SUCCESS ? FINISHED : result == CUDA_ERROR_NOT_READY ? RUNNING : LOST;
}
