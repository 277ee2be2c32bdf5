/* Older and rarer forms, each in terms of the usual one. */
#include "driver.h"

CUresult cuMemAlloc(CUdeviceptr_v1 *address, unsigned bytes) {
    CUdeviceptr wide;
    CHECK(cuMemAlloc_v2(&wide, bytes));
    *address = wide;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocPitch(CUdeviceptr_v1 *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element) {
    *pitch = roundup(width, 512);
    return cuMemAlloc(address, *pitch * height);
}

CUresult cuMemFree(CUdeviceptr_v1 address) {
    return cuMemFree_v2(address);
}

CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR_v1 *old) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {old->Width,  old->Height,      old->Depth,
                                     old->Format, old->NumChannels, old->Flags};
    return cuArray3DCreate_v2(array, &shape);
}

CUresult cuArrayCreate(CUarray *array, const CUDA_ARRAY_DESCRIPTOR_v1 *old) {
    return cuArrayCreate_v2(array,
                            &(CUDA_ARRAY_DESCRIPTOR){old->Width, old->Height, old->Format, old->NumChannels});
}

CUresult cuMemGetInfo(unsigned *free, unsigned *total) {
    size_t wide_free, wide_total;
    CHECK(cuMemGetInfo_v2(&wide_free, &wide_total));
    *free = MIN(wide_free, UINT32_MAX);
    *total = MIN(wide_total, UINT32_MAX);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(unsigned *total, CUdevice ordinal) {
    return cuMemGetInfo(&(unsigned){0}, total);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    return cuDeviceGetDefaultMemPool(pool, location->id);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    return cuDeviceGetMemPool(pool, location->id);
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *fault, char *log,
                            size_t size) {
    return cuGraphInstantiateWithFlags(executable, graph, 0);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *fault, char *log,
                               size_t size) {
    return cuGraphInstantiateWithFlags(executable, graph, 0);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *given) {
    return cuGraphInstantiateWithFlags(executable, graph, given->flags);
}

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *list, unsigned count, unsigned flags) {
    return cuLaunchKernel(list->function, 1, 1, 1, 1, 1, 1, 0, list->hStream, list->kernelParams, NULL);
}

static int64_t set_parameter;

CUresult cuParamSetv(CUfunction function, int offset, void *value, unsigned size) {
    set_parameter = *(int64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchGridAsync(CUfunction function, int x, int y, CUstream stream) {
    return cuLaunchKernel(function, x, y, 1, 1, 1, 1, 0, stream, (void *[]){&set_parameter}, NULL);
}

CUresult cuLaunchGrid(CUfunction function, int x, int y) {
    return cuLaunchGridAsync(function, x, y, NULL);
}

CUresult cuLaunch(CUfunction function) {
    return cuLaunchGrid(function, 1, 1);
}
