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

/* Programs load hundreds of kernels, and NVML may be slow. So measuring them gets this much time, and then
 * one part in RARELY. The loads in between are measured with a later one. */
#define MEASURING (500 * MILLISECOND)
#define RARELY 20

PER_PROCESS CUfunction _Atomic harmless_kernels[1 << HARMLESS_BITS];

/* A launch takes a function or a library's kernel, and only the call that gave the handle says which. In a
 * record, the bytes are the size of the stack, and the owner is the library, if there is one. */
static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct map looked_up, loaded;
    _Atomic nanos measured_until; /* when the time spent on measuring will have been made up for */
    atomic_flag said;
} kernels;

static void measure(unsigned card) {
    nanos began = clock_now(), until = kernels.measured_until;
    if (until - began > RARELY * MEASURING)
        return;
    overhead_follow(card, 0);
    kernels.measured_until = MAX(until, began) + RARELY * (clock_now() - began);
}

/* Measures the current context after something was loaded into it, and finds its card. */
static CUresult judge_load(unsigned *found) {
    if (context_current(&(void *){0}, found) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    unsigned card = *found;
    measure(card);
    if (overhead_past_cap(card) <= TOLERATED)
        return CUDA_SUCCESS;
    caches_refresh(true);
    if (overhead_past_cap(card) <= TOLERATED || loan_reserve(card, 0, PATIENT))
        return CUDA_SUCCESS;
    if (!atomic_flag_test_and_set(&kernels.said))
        log_line("memory outside allocations, such as the __device__ variables of modules, takes this pod "
                 "%llu MiB past its cap, so CUDA reports that it is out of memory; raise gpu_mem",
                 (unsigned long long)(overhead_past_cap(card) / MIB));
    return cap_refuse(card);
}

static uint64_t stack_of(CUfunction function) {
    int size = 0;
    DRIVER(cuFuncGetAttribute, &size, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function);
    return (uint64_t)size;
}

/* Asking for a kernel's function has the driver load it. */
static CUresult load(struct record *kernel) {
    CUfunction function;
    if (kernel->owner && DRIVER(cuKernelGetFunction, &function, (CUkernel)kernel->key) == CUDA_SUCCESS)
        kernel->bytes = stack_of(function);
    CUresult result = judge_load(&(unsigned){0});
    if (result == CUDA_SUCCESS) {
        pthread_mutex_lock(&kernels.lock);
        map_put(&kernels.loaded, *kernel);
        pthread_mutex_unlock(&kernels.lock);
    }
    return result;
}

/* Fills in what is known of the kernel, and tells whether it has been loaded. */
static bool recall(struct record *kernel) {
    pthread_mutex_lock(&kernels.lock);
    const struct record *loaded = map_find(&kernels.loaded, kernel->key);
    *kernel = *(loaded ?: map_find(&kernels.looked_up, kernel->key) ?: kernel);
    if (loaded && kernel->bytes <= USUAL_STACK)
        *harmless_place((CUfunction)kernel->key) = (CUfunction)kernel->key;
    pthread_mutex_unlock(&kernels.lock);
    return loaded;
}

/* With no kernel or no context, the driver has the right error for the launch. */
CUresult kernel_prepare(CUfunction function, CUstream stream) {
    struct record kernel = {.key = (uintptr_t)function};
    bool is_loaded = recall(&kernel);
    CUcontext context;
    if (!function || (is_loaded && kernel.bytes <= USUAL_STACK) ||
        (stream ? DRIVER(cuStreamGetCtx, stream, &context) : DRIVER(cuCtxGetCurrent, &context)) ||
        DRIVER(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    CUstreamCaptureMode mode = capture_relax();
    CUresult result = (is_loaded ? CUDA_SUCCESS : load(&kernel)) ?: stacks_prepare(kernel.bytes);
    capture_restore(mode);
    DRIVER(cuCtxPopCurrent_v2, &context);
    return result;
}

/* A program may look a kernel up before each launch, and the driver may give an old handle to a new one. */
static CUresult note(struct record kernel) {
    pthread_mutex_lock(&kernels.lock);
    const struct record *before = map_find(&kernels.looked_up, kernel.key);
    if (!before || before->bytes != kernel.bytes || before->owner != kernel.owner) {
        map_put(&kernels.looked_up, kernel);
        map_take(&kernels.loaded, kernel.key, &(struct record){0});
        *harmless_place((CUfunction)kernel.key) = NULL;
    }
    pthread_mutex_unlock(&kernels.lock);
    return CUDA_SUCCESS;
}

static CUresult note_function(CUfunction function) {
    return note((struct record){.key = (uintptr_t)function, .bytes = stack_of(function)});
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return DRIVER(cuModuleGetFunction, function, module, name) ?: note_function(*function);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    return DRIVER(cuKernelGetFunction, function, kernel) ?: note_function(*function);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    return DRIVER(cuLibraryGetKernel, kernel, library, name)
               ?: note((struct record){.key = (uintptr_t)*kernel, .owner = library});
}

/* The next library may get the same handle. */
CUresult cuLibraryUnload(CUlibrary library) {
    pthread_mutex_lock(&kernels.lock);
    if (library)
        map_sweep(&kernels.looked_up, library);
    pthread_mutex_unlock(&kernels.lock);
    return DRIVER(cuLibraryUnload, library);
}

/* A module that the program loads by itself can be unloaded again. */
static CUresult judge_module(CUresult result, const CUmodule *module) {
    unsigned card;
    if (result == CUDA_SUCCESS && (result = judge_load(&card)) != CUDA_SUCCESS) {
        DRIVER(cuModuleUnload, *module);
        overhead_follow(card, 0);
    }
    return result;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    return judge_module(DRIVER(cuModuleLoad, module, path), module);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return judge_module(DRIVER(cuModuleLoadData, module, image), module);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    return judge_module(DRIVER(cuModuleLoadDataEx, module, image, count, options, values), module);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    return judge_module(DRIVER(cuModuleLoadFatBinary, module, image), module);
}
