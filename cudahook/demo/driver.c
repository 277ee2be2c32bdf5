/* The driver that `cardshare demo` runs the hook on: one simulated card of 8 GiB, for one process.
 *
 * Its memory is only a count. A kernel's first parameter is the number of nanoseconds that it occupies the
 * card, and all work runs in one queue. The tests have a far fuller simulator, which needs gcc and NVIDIA's
 * headers and so cannot ship in the package.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"

#pragma GCC visibility push(default)
#include "intercept/driver.h"

#define CARD_BYTES (8192 * MIB)
#define CONTEXT_BYTES (256 * MIB)
#define MULTIPROCESSORS 48
#define THREADS_OF_EACH 1536
#define ANSWER(where, value) (*(where) = (value), CUDA_SUCCESS)

static _Atomic uint64_t used;
static _Atomic nanos idle_at;
static atomic_bool started;

static CUcontext the_context(void) {
    return (CUcontext)&started;
}

/* Returns the time at which work that is queued now would begin. */
static nanos end_of_queue(void) {
    nanos now = clock_now(), idle = idle_at;
    return MAX(now, idle);
}

CUresult cuInit(unsigned flags) {
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    return ANSWER(version, 12000);
}

/* It has one form of each function. The driver's own look-ups pass the hook's dlsym unchanged. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    char newer[64];
    snprintf(newer, sizeof newer, "%s_v2", name);
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return ANSWER(function, dlsym(self, newer) ?: dlsym(self, name));
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    return ANSWER(name, error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL);
}

CUresult cuDeviceGetCount(int *count) {
    return ANSWER(count, 1);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return ANSWER(device, 0);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT             ? ANSWER(value, MULTIPROCESSORS)
           : attribute == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR ? ANSWER(value, THREADS_OF_EACH)
                                                                             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (!atomic_exchange(&started, true))
        used += CONTEXT_BYTES;
    return ANSWER(context, the_context());
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    return ANSWER(flags, 0) ?: ANSWER(active, started);
}

/* Its one context is always the current one. */
CUresult cuCtxSetCurrent(CUcontext context) {
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    return ANSWER(context, the_context());
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return ANSWER(device, 0);
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    return ANSWER(free, CARD_BYTES - used) ?: ANSWER(total, CARD_BYTES);
}

/* An address is where the size of its allocation is kept. */
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    size_t *size = bytes > CARD_BYTES - used ? NULL : malloc(sizeof *size);
    if (!size)
        return CUDA_ERROR_OUT_OF_MEMORY;
    used += *size = bytes;
    return ANSWER(address, (CUdeviceptr)size);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    used -= *(size_t *)address;
    free((size_t *)address);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode) {
    return ANSWER(mode, CU_MODULE_LAZY_LOADING);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return ANSWER(module, (CUmodule)image);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return ANSWER(function, (CUfunction)strdup(name));
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return ANSWER(stream, (CUstream)&idle_at);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    return ANSWER(context, the_context());
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return ANSWER(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    return ANSWER(&idle_at, end_of_queue() + *(nanos *)parameters[0]);
}

CUresult cuCtxSynchronize(void) {
    for (nanos left; (left = idle_at - clock_now()) > 0;)
        clock_sleep(left);
    return CUDA_SUCCESS;
}

/* An event is the time at which the card comes to it. */
CUresult cuEventCreate(CUevent *event, unsigned flags) {
    return ANSWER(event, calloc(1, sizeof(nanos)));
}

CUresult cuEventDestroy_v2(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return ANSWER((nanos *)event, end_of_queue());
}

CUresult cuEventQuery(CUevent event) {
    return *(nanos *)event <= clock_now() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop) {
    return cuEventQuery(stop)
               ?: ANSWER(milliseconds, (float)(*(nanos *)stop - *(nanos *)start) / MILLISECOND);
}
