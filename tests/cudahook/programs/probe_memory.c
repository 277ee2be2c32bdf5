/* The commands that allocate and free. Those that allocate give an address or a handle. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "probe.h"

#define BLOCK (2 << 20)
#define ON_CARD {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}
#define ON_HOST {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA}

COMMAND(alloc) {
    return CU(cuMemAlloc)(out, in[0]);
}

/* Always succeeds, and gives the result of an allocation and the microseconds that it took. */
COMMAND(timed_alloc) {
    int64_t start = now();
    out[0] = CU(cuMemAlloc)(&out[2], in[0]);
    out[1] = (now() - start) / 1000;
    return CUDA_SUCCESS;
}

static void *allocate_aside(void *bytes) {
    CU(cuCtxSetCurrent)(context);
    return (void *)(uintptr_t)CU(cuMemAllocAsync)(&(CUdeviceptr){0}, (size_t)bytes, CU_STREAM_PER_THREAD);
}

static pthread_t aside;

/* Allocates from the current pool in another thread. `aside_result` waits for it, and ends as it did. */
COMMAND(alloc_aside) {
    return pthread_create(&aside, NULL, allocate_aside, (void *)in[0]);
}

COMMAND(aside_result) {
    void *result;
    return pthread_join(aside, &result) ?: (int)(uintptr_t)result;
}

COMMAND(managed) {
    return CU(cuMemAllocManaged)(out, in[0], CU_MEM_ATTACH_GLOBAL);
}

/* Width, height and the size of an element. */
COMMAND(pitch) {
    return CU(cuMemAllocPitch)(out, (size_t *)&out[1], in[0], in[1], in[2]);
}

COMMAND(free) {
    return CU(cuMemFree)(in[0]);
}

COMMAND(heap) {
    return CU(cuCtxSetLimit)(CU_LIMIT_MALLOC_HEAP_SIZE, in[0]);
}

COMMAND(stack) {
    return CU(cuCtxSetLimit)(CU_LIMIT_STACK_SIZE, in[0]);
}

/* Sets the process's graphics memory to this size, as an X server or a Vulkan program. It needs no `init`. */
COMMAND(graphics) {
    CUresult (*set)(CUdevice, uint64_t) = dlsym(RTLD_DEFAULT, "simcard_graphics");
    return set(device, in[0]);
}

/* Width and height, in elements of four floats. */
COMMAND(array) {
    return CU(cuArrayCreate)((CUarray *)out, &(CUDA_ARRAY_DESCRIPTOR){in[0], in[1], CU_AD_FORMAT_FLOAT, 4});
}

/* Width, height and depth in bytes, then flags, and for a mipmap its levels. */
#define SHAPE &(CUDA_ARRAY3D_DESCRIPTOR){in[0], in[1], in[2], CU_AD_FORMAT_UNSIGNED_INT8, 1, in[3]}

COMMAND(array3d) {
    return CU(cuArray3DCreate)((CUarray *)out, SHAPE);
}

COMMAND(mipmap) {
    return CU(cuMipmappedArrayCreate)((CUmipmappedArray *)out, SHAPE, in[4]);
}

COMMAND(array_destroy) {
    return CU(cuArrayDestroy)((CUarray)in[0]);
}

COMMAND(mipmap_destroy) {
    return CU(cuMipmappedArrayDestroy)((CUmipmappedArray)in[0]);
}

/* The size, and 1 for a block on the host. */
COMMAND(create) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location = in[1] ? (CUmemLocation)ON_HOST : (CUmemLocation)ON_CARD;
    return CU(cuMemCreate)(out, in[0], &properties, 0);
}

COMMAND(reserve) {
    return CU(cuMemAddressReserve)(out, in[0], 0, 0, 0);
}

/* Address, size and handle. */
COMMAND(map) {
    return CU(cuMemMap)(in[0], in[1], 0, in[2], 0);
}

COMMAND(unmap) {
    return CU(cuMemUnmap)(in[0], in[1]);
}

COMMAND(retain_handle) {
    return CU(cuMemRetainAllocationHandle)(out, (void *)in[0]);
}

COMMAND(release_handle) {
    return CU(cuMemRelease)(in[0]);
}

/* The size and a stream. */
COMMAND(alloc_async) {
    return CU(cuMemAllocAsync)(out, in[0], (CUstream)in[1]);
}

COMMAND(free_async) {
    return CU(cuMemFreeAsync)(in[0], (CUstream)in[1]);
}

/* A pool that keeps what is freed; with 1, on the host. */
COMMAND(pool) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location = in[0] ? (CUmemLocation)ON_HOST : (CUmemLocation)ON_CARD;
    return CU(cuMemPoolCreate)((CUmemoryPool *)out, &properties)
               ?: CU(cuMemPoolSetAttribute)((CUmemoryPool)out[0], CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                            &(cuuint64_t){UINT64_MAX});
}

COMMAND(default_pool) {
    return CU(cuDeviceGetDefaultMemPool)((CUmemoryPool *)out, device);
}

/* The size and the pool. */
COMMAND(pool_alloc) {
    return CU(cuMemAllocFromPoolAsync)(out, in[0], (CUmemoryPool)in[1], NULL);
}

COMMAND(pool_trim) {
    return CU(cuMemPoolTrimTo)((CUmemoryPool)in[0], 0);
}

COMMAND(pool_destroy) {
    return CU(cuMemPoolDestroy)((CUmemoryPool)in[0]);
}

COMMAND(graph) {
    return CU(cuGraphCreate)((CUgraph *)out, 0);
}

/* The size and the graph; with 1, by the call that adds any kind of node. */
COMMAND(node_alloc) {
    CUgraphNode node;
    CUgraphNodeParams any = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC,
                             .alloc = {.bytesize = in[0], .poolProps.location = ON_CARD}};
    CUDA_MEM_ALLOC_NODE_PARAMS own = {.bytesize = in[0], .poolProps.location = ON_CARD};
    CUresult result = in[2] ? CU(cuGraphAddNode)(&node, (CUgraph)in[1], NULL, NULL, 0, &any)
                            : CU(cuGraphAddMemAllocNode)(&node, (CUgraph)in[1], NULL, 0, &own);
    out[0] = any.alloc.dptr + own.dptr;
    return result;
}

COMMAND(node_free) {
    return CU(cuGraphAddMemFreeNode)(&(CUgraphNode){0}, (CUgraph)in[1], NULL, 0, in[0]);
}

COMMAND(graph_trim) {
    return CU(cuDeviceGraphMemTrim)(device);
}

struct race {
    number largest;
    int64_t until;
    _Atomic number granted, refused, faults;
};

/* Sizes are whole blocks of the card, so that the card's own figures can be compared with the cap. */
static number race_size(const struct race *race, unsigned *seed) {
    return BLOCK * (1 + rand_r(seed) % ((race->largest + BLOCK - 1) / BLOCK));
}

static void *run_race(void *argument) {
    struct race *race = argument;
    CUdeviceptr held[4] = {0};
    unsigned seed = now();
    CU(cuCtxSetCurrent)(context);
    for (int turn = 0; now() < race->until; turn = (turn + 1) % 4) {
        race->faults += CU(cuMemFree)(held[turn]) != CUDA_SUCCESS;
        held[turn] = 0;
        CUresult result = CU(cuMemAlloc)(&held[turn], race_size(race, &seed));
        ++*(result == CUDA_SUCCESS               ? &race->granted
            : result == CUDA_ERROR_OUT_OF_MEMORY ? &race->refused
                                                 : &race->faults);
    }
    for (int turn = 0; turn < 4; turn++)
        CU(cuMemFree)(held[turn]);
    return NULL;
}

/* Threads allocate and free random sizes: the largest size, how long, and how many threads.
 * Gives how many calls were granted and how many refused. */
COMMAND(race) {
    struct race race = {in[0], now() + in[1] * 1000};
    pthread_t threads[in[2]];
    for (number index = 0; index < in[2]; index++)
        pthread_create(&threads[index], NULL, run_race, &race);
    for (number index = 0; index < in[2]; index++)
        pthread_join(threads[index], NULL);
    out[0] = race.granted;
    out[1] = race.refused;
    return race.faults ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

/* Gives the nanoseconds that this many pairs of allocate and free take. */
COMMAND(time_allocations) {
    CUresult result = CUDA_SUCCESS;
    int64_t start = now();
    for (number pair = 0; pair < in[0] && !result; pair++)
        result = cuMemAlloc(out, 4096) ?: cuMemFree(out[0]);
    out[0] = now() - start;
    return result;
}

/* Makes this many small allocations, and keeps them. */
COMMAND(hoard) {
    CUresult result = CUDA_SUCCESS;
    for (number count = 0; count < in[0] && !result; count++)
        result = CU(cuMemAlloc)(out, 4096);
    return result;
}
