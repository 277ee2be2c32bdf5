#include "memory/kernels.h"

#include "base/log.h"
#include "base/map.h"
#include "base/state.h"
#include "memory/cap.h"
#include "memory/contexts.h"
#include "memory/stacks.h"

/* Loading cannot be undone, so refusing a launch gives no memory back until the program ends. Up to what the
 * agent's backstop takes for an error of measurement, the program goes on and only its allocations fail. */
#define TOLERATED (256 * MIB)

PER_PROCESS CUfunction _Atomic harmless_kernels[1 << HARMLESS_BITS];

static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct map stack_sizes; /* of each kernel that has been loaded */
    atomic_flag said;
} kernels;

/* Measures the current context after something was loaded into it, and finds its card. */
static CUresult judge_load(unsigned *found) {
    if (context_current(&(void *){0}, found) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    unsigned card = *found;
    overhead_follow(card, 0);
    if (overhead_past_cap(card) <= TOLERATED)
        return CUDA_SUCCESS;
    caches_refresh(true);
    if (overhead_past_cap(card) <= TOLERATED || loan_reserve(card, 0, PATIENT))
        return CUDA_SUCCESS;
    if (!atomic_flag_test_and_set(&kernels.said))
        log_line("loading a module, with its code and __device__ variables, takes this pod %llu MiB past its "
                 "cap, so CUDA reports that it is out of memory; raise gpu_mem",
                 (unsigned long long)(overhead_past_cap(card) / MIB));
    return cap_refuse(card);
}

/* A launch takes a function or a library's kernel. Asking for its stack size has the driver load it. */
static CUresult load(struct record *kernel) {
    CUfunction function;
    int size = 0;
    if (DRIVER(cuKernelGetFunction, &function, (CUkernel)kernel->key) != CUDA_SUCCESS)
        function = (CUfunction)kernel->key;
    DRIVER(cuFuncGetAttribute, &size, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function);
    kernel->bytes = (uint64_t)size;
    CUresult result = judge_load(&(unsigned){0});
    if (result == CUDA_SUCCESS) {
        pthread_mutex_lock(&kernels.lock);
        map_put(&kernels.stack_sizes, *kernel);
        pthread_mutex_unlock(&kernels.lock);
    }
    return result;
}

/* Fills in the size of a kernel that is known. */
static bool recall(struct record *kernel) {
    pthread_mutex_lock(&kernels.lock);
    const struct record *known = map_find(&kernels.stack_sizes, kernel->key);
    if (known && (kernel->bytes = known->bytes) <= USUAL_STACK)
        *harmless_place((CUfunction)kernel->key) = (CUfunction)kernel->key;
    pthread_mutex_unlock(&kernels.lock);
    return known;
}

/* With no kernel or no context, the driver has the right error for the launch. */
CUresult kernel_prepare(CUfunction function, CUstream stream) {
    struct record kernel = {.key = (uintptr_t)function};
    bool is_known = recall(&kernel);
    CUcontext context;
    if (!function || (is_known && kernel.bytes <= USUAL_STACK) ||
        (stream ? DRIVER(cuStreamGetCtx, stream, &context) : DRIVER(cuCtxGetCurrent, &context)) ||
        DRIVER(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    CUstreamCaptureMode mode = capture_relax();
    CUresult result = (is_known ? CUDA_SUCCESS : load(&kernel)) ?: stacks_prepare(kernel.bytes);
    capture_restore(mode);
    DRIVER(cuCtxPopCurrent_v2, &context);
    return result;
}

void kernels_forget(void) {
    pthread_mutex_lock(&kernels.lock);
    map_sweep(&kernels.stack_sizes, NULL);
    for (size_t index = 0; index < COUNT(harmless_kernels); index++)
        harmless_kernels[index] = NULL;
    pthread_mutex_unlock(&kernels.lock);
}

/* A module that the program loads by itself can be unloaded again. */
static CUresult loaded(CUresult result, const CUmodule *module) {
    unsigned card;
    if (result == CUDA_SUCCESS && (result = judge_load(&card)) != CUDA_SUCCESS) {
        DRIVER(cuModuleUnload, *module);
        overhead_follow(card, 0);
    }
    return result;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    return loaded(DRIVER(cuModuleLoad, module, path), module);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return loaded(DRIVER(cuModuleLoadData, module, image), module);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    return loaded(DRIVER(cuModuleLoadDataEx, module, image, count, options, values), module);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    return loaded(DRIVER(cuModuleLoadFatBinary, module, image), module);
}

static CUresult unloaded(CUresult result) {
    if (result == CUDA_SUCCESS)
        kernels_forget();
    return result;
}

CUresult cuModuleUnload(CUmodule module) {
    return unloaded(DRIVER(cuModuleUnload, module));
}

CUresult cuLibraryUnload(CUlibrary library) {
    return unloaded(DRIVER(cuLibraryUnload, library));
}
