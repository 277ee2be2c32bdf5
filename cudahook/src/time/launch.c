/* Every way to put a kernel on the card. */
#include "memory/graphs.h"
#include "memory/kernels.h"
#include "pod/pod.h"
#include "time/pacer.h"

static __attribute__((noinline)) CUresult begin(kernel_id kernel, CUstream stream, struct span **span) {
    CUresult result = pod_join();
    *span = result == CUDA_SUCCESS ? pacer_enter(kernel, stream) : NULL;
    return result;
}

static CUresult end(CUresult result, struct span *span, CUstream stream) {
    if (span)
        pacer_leave(span, stream, result == CUDA_SUCCESS);
    return result;
}

#define LAUNCH(kernel, stream, call)                                                                         \
    ({                                                                                                       \
        struct span *span_;                                                                                  \
        gate_pass() ? (call) : begin(kernel, stream, &span_) ?: end(call, span_, stream);                    \
    })

#define LAUNCH_KERNEL(function, x, y, z, stream, call)                                                       \
    ((kernel_is_harmless(function) ? CUDA_SUCCESS : kernel_prepare(function, stream))                        \
         ?: LAUNCH(kernel_of(function, x, y, z), stream, call))

#define INLINE static inline __attribute__((always_inline))

#define GRID_PARAMETERS                                                                                      \
    CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,             \
        unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters
#define GRID_ARGUMENTS function, x, y, z, block_x, block_y, block_z, shared_bytes, stream, parameters

INLINE CUresult launch_kernel(bool per_thread, GRID_PARAMETERS, void **extra) {
    return LAUNCH_KERNEL(function, x, y, z, plain_stream(per_thread, stream),
                         DRIVER_STREAMED(per_thread, cuLaunchKernel, GRID_ARGUMENTS, extra));
}
EXPORT_STREAMED(cuLaunchKernel, (GRID_PARAMETERS, void **extra), launch_kernel, GRID_ARGUMENTS, extra)

INLINE CUresult launch_cooperative(bool per_thread, GRID_PARAMETERS) {
    return LAUNCH_KERNEL(function, x, y, z, plain_stream(per_thread, stream),
                         DRIVER_STREAMED(per_thread, cuLaunchCooperativeKernel, GRID_ARGUMENTS));
}
EXPORT_STREAMED(cuLaunchCooperativeKernel, (GRID_PARAMETERS), launch_cooperative, GRID_ARGUMENTS)

INLINE CUresult launch_configured(bool per_thread, const CUlaunchConfig *config, CUfunction function,
                                  void **parameters, void **extra) {
    if (!config)
        return CUDA_ERROR_INVALID_VALUE;
    return LAUNCH_KERNEL(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                         plain_stream(per_thread, config->hStream),
                         DRIVER_STREAMED(per_thread, cuLaunchKernelEx, config, function, parameters, extra));
}
EXPORT_STREAMED(cuLaunchKernelEx,
                (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
                launch_configured, config, function, parameters, extra)

/* The graph gets its memory after any wait for the card, so that it is not trimmed away meanwhile. */
INLINE CUresult launch_graph(bool per_thread, CUgraphExec graph, CUstream stream) {
    CUstream plain = plain_stream(per_thread, stream);
    return LAUNCH(kernel_of(graph, 0, 0, 0), plain,
                  graph_prepare(graph, plain) ?: DRIVER_STREAMED(per_thread, cuGraphLaunch, graph, stream));
}
EXPORT_STREAMED(cuGraphLaunch, (CUgraphExec graph, CUstream stream), launch_graph, graph, stream)

/* A paced pod has one card, so the first launch in the list stands for all. */
CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *list, unsigned count, unsigned flags) {
    if (!list || !count)
        return CUDA_ERROR_INVALID_VALUE;
    return LAUNCH_KERNEL(list->function, list->gridDimX, list->gridDimY, list->gridDimZ, list->hStream,
                         DRIVER(cuLaunchCooperativeKernelMultiDevice, list, count, flags));
}

CUresult cuLaunch(CUfunction function) {
    return LAUNCH_KERNEL(function, 1, 1, 1, NULL, DRIVER(cuLaunch, function));
}

CUresult cuLaunchGrid(CUfunction function, int x, int y) {
    return LAUNCH_KERNEL(function, (unsigned)x, (unsigned)y, 1, NULL, DRIVER(cuLaunchGrid, function, x, y));
}

CUresult cuLaunchGridAsync(CUfunction function, int x, int y, CUstream stream) {
    return LAUNCH_KERNEL(function, (unsigned)x, (unsigned)y, 1, stream,
                         DRIVER(cuLaunchGridAsync, function, x, y, stream));
}
