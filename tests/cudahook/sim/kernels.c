/* Launches.
 *
 * A kernel's first parameter is its length in nanoseconds; with no parameters it takes no time at all.
 * The function "meet" has three more: a counter, what it adds to that, and the value that it spins for.
 * So it can wait for another stream, process or card, as the kernels of NCCL do. The function "narrow"
 * leaves room for others like it.
 */
#include "driver.h"

#define LAUNCH 5000 /* nanoseconds on the host */

static struct work work_of(CUfunction function, void **parameters) {
    int64_t **values = (int64_t **)parameters;
    if (!values || strcmp(function->name, "meet") != 0)
        return (struct work){KERNEL, values ? *values[0] : 0,
                             .narrow = strcmp(function->name, "narrow") == 0};
    return (struct work){KERNEL, *values[0], *values[1] % COUNTERS, *values[2], *values[3]};
}

static bool launches_block(void) {
    static int setting = -1;
    if (setting < 0)
        setting = atoi(getenv("CUDA_LAUNCH_BLOCKING") ?: "0");
    return setting;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream handle,
                        void **parameters, void **extra) {
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    REQUIRE(function && x && y && z);
    struct work work = work_of(function, parameters);
    if (stream->capture) {
        struct launch *kept = malloc(sizeof *kept);
        *kept = (struct launch){work, function};
        graph_add(stream->capture, CU_GRAPH_NODE_TYPE_KERNEL, (uintptr_t)kept);
    } else if (parameters) {
        CHECK(function_make_room(function));
        host_spends(LAUNCH);
        stream_run(stream, work);
        engine_wait(launches_block() ? stream->last : 0);
    }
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
