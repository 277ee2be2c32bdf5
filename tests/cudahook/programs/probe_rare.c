/* The older and rarer forms of the hooked functions, which cuda.h declares only for the driver itself. */
#define __CUDA_API_VERSION_INTERNAL
#include "probe.h"

#define MIB (1u << 20)

static CUresult instantiate(int form, size_t bytes) {
    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode node;
    CUgraphNodeParams half = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc.bytesize = bytes / 2};
    CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {0};
    CUresult result = cuGraphCreate(&graph, 0)
                          ?: cuGraphAddNode(&node, graph, NULL, 0, &half)
                          ?: cuGraphAddNode_v3(&node, graph, NULL, NULL, 0, &half);
    if (form == 0)
        result = result ?: cuGraphInstantiate(&executable, graph, NULL, NULL, 0);
    else if (form == 1)
        result = result ?: cuGraphInstantiate_v2(&executable, graph, NULL, NULL, 0);
    else
        result = result ?: cuGraphInstantiateWithParams(&executable, graph, &parameters);
    return result ?: cuGraphLaunch(executable, NULL) ?: cuGraphExecDestroy(executable);
}

static CUresult from_current_pool(int form, size_t bytes) {
    CUmemoryPool pool;
    CUmemLocation card = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    return (form ? cuMemGetMemPool : cuMemGetDefaultMemPool)(&pool, &card, CU_MEM_ALLOCATION_TYPE_PINNED)
               ?: cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, bytes, pool, NULL);
}

/* Which form, and how many MiB. */
COMMAND(rare_alloc) {
    unsigned mib = in[1], address, pitch;
    CUarray array;
    switch (in[0]) {
    case 0:
        return cuMemAlloc(&address, mib * MIB) ?: cuMemFree(address) ?: cuMemAlloc(&address, mib * MIB);
    case 1:
        return cuMemAllocPitch(&address, &pitch, MIB, mib, 4);
    case 2:
        return cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR_v1){MIB, mib, CU_AD_FORMAT_UNSIGNED_INT8, 1});
    case 3:
        return cuArray3DCreate(&array, &(CUDA_ARRAY3D_DESCRIPTOR_v1){512, 512, mib, CU_AD_FORMAT_FLOAT, 1});
    case 4 ... 5:
        return from_current_pool(in[0] - 4, mib * MIB);
    default:
        return instantiate(in[0] - 6, mib * MIB);
    }
}

/* Makes a context in each of three old ways. */
COMMAND(rare_contexts) {
    CUcontext *made = (CUcontext *)out;
    return cuCtxCreate(&made[0], 0, 0) ?: cuCtxCreate_v2(&made[1], 0, 0) ?: cuCtxCreate_v3(&made[2], NULL, 0, 0, 0);
}

/* Destroys the context that is given, and resets and releases the primary one. */
COMMAND(rare_endings) {
    return cuCtxDestroy((CUcontext)in[0]) ?: cuDevicePrimaryCtxReset(0) ?: cuDevicePrimaryCtxRelease(0);
}

/* Gives free, total, and the device's total. */
COMMAND(rare_info) {
    return cuMemGetInfo((unsigned *)&out[0], (unsigned *)&out[1]) ?: cuDeviceTotalMem((unsigned *)&out[2], 0);
}

/* Launches a kernel of this length once in each of four old ways, and waits for them. */
COMMAND(rare_launches) {
    int64_t length = in[0] * 1000;
    CUDA_LAUNCH_PARAMS launch = {kernel, 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){&length}};
    return cuParamSetv(kernel, 0, &length, sizeof length)
               ?: cuLaunch(kernel)
               ?: cuLaunchGrid(kernel, 2, 1)
               ?: cuLaunchGridAsync(kernel, 3, 1, NULL)
               ?: cuLaunchCooperativeKernelMultiDevice(&launch, 1, 0) ?: cuCtxSynchronize_v2(context);
}
