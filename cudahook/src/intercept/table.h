/* Every driver function that the hook replaces or calls. Each route of interception reads this table.
 *
 *   HOOK(symbol, base, since, parameters)
 *       The hook exports `symbol`. cuGetProcAddress gives it for the name `base`, from CUDA version
 *       `since` until the next row of that base.
 *   STREAMED(symbol, since, per_thread_since, parameters)
 *       The same, for a function that has a twin for per-thread default streams, `symbol_ptsz`.
 *   NVML(symbol, parameters)
 *       The hook exports this function of NVML.
 *   CALL(symbol, parameters)
 *       The hook only calls it.
 *
 * The includer defines ROW(library, symbol, base, since, per_thread, result, parameters) and CALL.
 */

// clang-format off
#define HOOK(symbol, base, since, parameters) ROW(CUDA, symbol, base, since, false, CUresult, parameters)
#define STREAMED(symbol, since, per_thread_since, parameters) \
    HOOK(symbol, symbol, since, parameters) \
    ROW(CUDA, symbol##_ptsz, symbol, per_thread_since, true, CUresult, parameters)
#define NVML(symbol, parameters) ROW(MANAGEMENT, symbol, symbol, 0, false, nvmlReturn_t, parameters)

/* intercept/proc_address.c, pod/pod.c */
HOOK(cuGetProcAddress, cuGetProcAddress, 11030, (const char *, void **, int, cuuint64_t))
HOOK(cuGetProcAddress_v2, cuGetProcAddress, 12000,
     (const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *))
HOOK(cuInit, cuInit, 2000, (unsigned))

/* memory/contexts.c */
HOOK(cuCtxCreate, cuCtxCreate, 2000, (CUcontext *, unsigned, CUdevice))
HOOK(cuCtxCreate_v2, cuCtxCreate, 3020, (CUcontext *, unsigned, CUdevice))
HOOK(cuCtxCreate_v3, cuCtxCreate, 11040, (CUcontext *, CUexecAffinityParam *, int, unsigned, CUdevice))
HOOK(cuCtxCreate_v4, cuCtxCreate, 12050, (CUcontext *, CUctxCreateParams *, unsigned, CUdevice))
HOOK(cuCtxDestroy, cuCtxDestroy, 2000, (CUcontext))
HOOK(cuCtxDestroy_v2, cuCtxDestroy, 4000, (CUcontext))
HOOK(cuCtxAttach, cuCtxAttach, 2000, (CUcontext *, unsigned))
HOOK(cuCtxDetach, cuCtxDetach, 2000, (CUcontext))
HOOK(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, (CUcontext *, CUdevice))
HOOK(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, (CUdevice))
HOOK(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, (CUdevice))
HOOK(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, (CUdevice))
HOOK(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, (CUdevice))
HOOK(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040, (CUgreenCtx))
CALL(cuCtxGetCurrent, (CUcontext *))
CALL(cuCtxGetDevice, (CUdevice *))
CALL(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *))

/* memory/cards.c, memory/overhead.c */
CALL(cuDeviceGetCount, (int *))
CALL(cuDeviceGetUuid, (CUuuid *, CUdevice))
CALL(cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice))
CALL(cuModuleGetLoadingMode, (CUmoduleLoadingMode *))

/* memory/linear.c */
HOOK(cuMemAlloc, cuMemAlloc, 2000, (unsigned *, unsigned))
HOOK(cuMemAlloc_v2, cuMemAlloc, 3020, (CUdeviceptr *, size_t))
HOOK(cuMemAllocPitch, cuMemAllocPitch, 2000, (unsigned *, unsigned *, unsigned, unsigned, unsigned))
HOOK(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, (CUdeviceptr *, size_t *, size_t, size_t, unsigned))
HOOK(cuMemAllocManaged, cuMemAllocManaged, 6000, (CUdeviceptr *, size_t, unsigned))
HOOK(cuMemFree, cuMemFree, 2000, (unsigned))
HOOK(cuMemFree_v2, cuMemFree, 3020, (CUdeviceptr))
STREAMED(cuMemFreeAsync, 11020, 11020, (CUdeviceptr, CUstream))

/* memory/stacks.c, memory/kernels.c */
HOOK(cuCtxSetLimit, cuCtxSetLimit, 3010, (CUlimit, size_t))
HOOK(cuModuleLoad, cuModuleLoad, 2000, (CUmodule *, const char *))
HOOK(cuModuleLoadData, cuModuleLoadData, 2000, (CUmodule *, const void *))
HOOK(cuModuleLoadDataEx, cuModuleLoadDataEx, 2010, (CUmodule *, const void *, unsigned, CUjit_option *, void **))
HOOK(cuModuleLoadFatBinary, cuModuleLoadFatBinary, 2000, (CUmodule *, const void *))
HOOK(cuModuleGetFunction, cuModuleGetFunction, 2000, (CUfunction *, CUmodule, const char *))
HOOK(cuKernelGetFunction, cuKernelGetFunction, 12000, (CUfunction *, CUkernel))
HOOK(cuLibraryGetKernel, cuLibraryGetKernel, 12000, (CUkernel *, CUlibrary, const char *))
HOOK(cuLibraryUnload, cuLibraryUnload, 12000, (CUlibrary))
CALL(cuCtxGetLimit, (size_t *, CUlimit))
CALL(cuModuleUnload, (CUmodule))
CALL(cuFuncGetAttribute, (int *, CUfunction_attribute, CUfunction))

/* memory/arrays.c */
HOOK(cuArrayCreate, cuArrayCreate, 2000, (CUarray *, const CUDA_ARRAY_DESCRIPTOR_v1 *))
HOOK(cuArrayCreate_v2, cuArrayCreate, 3020, (CUarray *, const CUDA_ARRAY_DESCRIPTOR *))
HOOK(cuArray3DCreate, cuArray3DCreate, 2000, (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR_v1 *))
HOOK(cuArray3DCreate_v2, cuArray3DCreate, 3020, (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *))
HOOK(cuArrayDestroy, cuArrayDestroy, 2000, (CUarray))
HOOK(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000,
     (CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned))
HOOK(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000, (CUmipmappedArray))

/* memory/virtual.c */
HOOK(cuMemCreate, cuMemCreate, 10020,
     (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long))
HOOK(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, (CUmemGenericAllocationHandle *, void *))
HOOK(cuMemRelease, cuMemRelease, 10020, (CUmemGenericAllocationHandle))
HOOK(cuMemMap, cuMemMap, 10020, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long))
HOOK(cuMemUnmap, cuMemUnmap, 10020, (CUdeviceptr, size_t))

/* memory/pools.c, memory/caches.c */
STREAMED(cuMemAllocAsync, 11020, 11020, (CUdeviceptr *, size_t, CUstream))
STREAMED(cuMemAllocFromPoolAsync, 11020, 11020, (CUdeviceptr *, size_t, CUmemoryPool, CUstream))
HOOK(cuMemPoolCreate, cuMemPoolCreate, 11020, (CUmemoryPool *, const CUmemPoolProps *))
HOOK(cuMemGetDefaultMemPool, cuMemGetDefaultMemPool, 13000, (CUmemoryPool *, CUmemLocation *, CUmemAllocationType))
HOOK(cuMemGetMemPool, cuMemGetMemPool, 13000, (CUmemoryPool *, CUmemLocation *, CUmemAllocationType))
HOOK(cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, 11020, (CUmemoryPool *, CUdevice))
HOOK(cuDeviceGetMemPool, cuDeviceGetMemPool, 11020, (CUmemoryPool *, CUdevice))
HOOK(cuMemPoolDestroy, cuMemPoolDestroy, 11020, (CUmemoryPool))
HOOK(cuMemPoolTrimTo, cuMemPoolTrimTo, 11020, (CUmemoryPool, size_t))
HOOK(cuDeviceGraphMemTrim, cuDeviceGraphMemTrim, 11040, (CUdevice))
STREAMED(cuStreamSynchronize, 2000, 7000, (CUstream))
HOOK(cuEventSynchronize, cuEventSynchronize, 2000, (CUevent))
HOOK(cuCtxSynchronize, cuCtxSynchronize, 2000, (void))
HOOK(cuCtxSynchronize_v2, cuCtxSynchronize, 13000, (CUcontext))
CALL(cuMemPoolGetAttribute, (CUmemoryPool, CUmemPool_attribute, void *))
CALL(cuDeviceGetGraphMemAttribute, (CUdevice, CUgraphMem_attribute, void *))

/* memory/graphs.c */
HOOK(cuGraphAddMemAllocNode, cuGraphAddMemAllocNode, 11040,
     (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUDA_MEM_ALLOC_NODE_PARAMS *))
HOOK(cuGraphAddNode, cuGraphAddNode, 12020, (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUgraphNodeParams *))
HOOK(cuGraphAddNode_v2, cuGraphAddNode, 12030,
     (CUgraphNode *, CUgraph, const CUgraphNode *, const CUgraphEdgeData *, size_t, CUgraphNodeParams *))
HOOK(cuGraphAddNode_v3, cuGraphAddNode, 13040,
     (CUgraphNode *, CUgraph, const CUgraphNode *, const CUgraphEdgeData *, size_t, CUgraphNodeParams *))
HOOK(cuGraphInstantiate, cuGraphInstantiate, 10000, (CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t))
HOOK(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, (CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t))
HOOK(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, (CUgraphExec *, CUgraph, unsigned long long))
STREAMED(cuGraphInstantiateWithParams, 12000, 12000, (CUgraphExec *, CUgraph, CUDA_GRAPH_INSTANTIATE_PARAMS *))
STREAMED(cuGraphUpload, 11010, 11010, (CUgraphExec, CUstream))
HOOK(cuGraphExecDestroy, cuGraphExecDestroy, 10000, (CUgraphExec))
CALL(cuGraphGetNodes, (CUgraph, CUgraphNode *, size_t *))
CALL(cuGraphNodeGetType, (CUgraphNode, CUgraphNodeType *))
CALL(cuGraphChildGraphNodeGetGraph, (CUgraphNode, CUgraph *))
CALL(cuGraphKernelNodeGetParams, (CUgraphNode, CUDA_KERNEL_NODE_PARAMS_v1 *))
CALL(cuGraphMemAllocNodeGetParams, (CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS *))
CALL(cuGraphMemFreeNodeGetParams, (CUgraphNode, CUdeviceptr *))

/* memory/reports.c */
HOOK(cuMemGetInfo, cuMemGetInfo, 2000, (unsigned *, unsigned *))
HOOK(cuMemGetInfo_v2, cuMemGetInfo, 3020, (size_t *, size_t *))
HOOK(cuDeviceTotalMem, cuDeviceTotalMem, 2000, (unsigned *, CUdevice))
HOOK(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, (size_t *, CUdevice))
NVML(nvmlDeviceGetMemoryInfo, (nvmlDevice_t, nvmlMemory_t *))
NVML(nvmlDeviceGetMemoryInfo_v2, (nvmlDevice_t, nvmlMemory_v2_t *))

/* time/copies.c */
HOOK(cuMemcpy, cuMemcpy, 4000, (CUdeviceptr, CUdeviceptr, size_t))
ROW(CUDA, cuMemcpy_ptds, cuMemcpy, 7000, true, CUresult, (CUdeviceptr, CUdeviceptr, size_t))
HOOK(cuMemcpyDtoH, cuMemcpyDtoH, 2000, (void *, unsigned, unsigned))
HOOK(cuMemcpyDtoH_v2, cuMemcpyDtoH, 3020, (void *, CUdeviceptr, size_t))
ROW(CUDA, cuMemcpyDtoH_v2_ptds, cuMemcpyDtoH, 7000, true, CUresult, (void *, CUdeviceptr, size_t))

/* time/launch.c, time/stopwatch.c */
STREAMED(cuLaunchKernel, 4000, 7000,
         (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **, void **))
STREAMED(cuLaunchKernelEx, 11060, 11060, (const CUlaunchConfig *, CUfunction, void **, void **))
STREAMED(cuLaunchCooperativeKernel, 9000, 9000,
         (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **))
STREAMED(cuGraphLaunch, 10000, 10000, (CUgraphExec, CUstream))
HOOK(cuLaunchCooperativeKernelMultiDevice, cuLaunchCooperativeKernelMultiDevice, 9000,
     (CUDA_LAUNCH_PARAMS *, unsigned, unsigned))
HOOK(cuLaunch, cuLaunch, 2000, (CUfunction))
HOOK(cuLaunchGrid, cuLaunchGrid, 2000, (CUfunction, int, int))
HOOK(cuLaunchGridAsync, cuLaunchGridAsync, 2000, (CUfunction, int, int, CUstream))
CALL(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus *))
CALL(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *))
CALL(cuStreamGetCtx, (CUstream, CUcontext *))
CALL(cuCtxPushCurrent_v2, (CUcontext))
CALL(cuCtxPopCurrent_v2, (CUcontext *))
CALL(cuEventCreate, (CUevent *, unsigned))
CALL(cuEventDestroy_v2, (CUevent))
CALL(cuEventRecord, (CUevent, CUstream))
CALL(cuEventQuery, (CUevent))
CALL(cuEventElapsedTime, (float *, CUevent, CUevent))
// clang-format on

#undef HOOK
#undef STREAMED
#undef NVML
#undef ROW
#undef CALL
