#include "memory/pools.h"

#include "base/state.h"
#include "memory/cap.h"
#include "memory/contexts.h"
#include "memory/graphs.h"

/* Each allocation and its cache, under the caches' lock. */
static PER_PROCESS struct map loans;

struct request {
    bool per_thread;
    bool names_pool;
    CUdeviceptr *address;
    size_t bytes;
    CUmemoryPool pool;
    CUstream stream;
};

static CUresult ask_driver(struct request r) {
    if (r.names_pool)
        return DRIVER_STREAMED(r.per_thread, cuMemAllocFromPoolAsync, r.address, r.bytes, r.pool, r.stream);
    return DRIVER_STREAMED(r.per_thread, cuMemAllocAsync, r.address, r.bytes, r.stream);
}

/* A pool grows in steps of the driver's choosing, so only afterwards is it sure that the call fitted. */
static CUresult borrow(struct request request) {
    CUstream stream = plain_stream(request.per_thread, request.stream);
    caches_enter();
    struct cache *cache = cache_of_pool(request.pool);
    if (!cache || !cache_admit(cache, request.bytes, request.bytes)) {
        caches_leave();
        return cap_refuse();
    }
    CUresult result = ask_driver(request);
    bool lent = result == CUDA_SUCCESS && *request.address;
    cache->lent += lent ? request.bytes : 0;
    bool undo = !cache_settle(cache) && lent;
    if (undo) {
        DRIVER(cuMemFreeAsync, *request.address, stream);
        cache->lent -= request.bytes;
    } else if (lent) {
        map_put(&loans, (struct holding){.key = *request.address, .bytes = request.bytes, .owner = cache});
    }
    caches_leave();
    if (undo)
        caches_take_back(stream);
    return undo ? cap_refuse() : result;
}

static CUresult allocate(struct request request) {
    CUdevice device;
    CUresult result = context_device(&device);
    if (result != CUDA_SUCCESS)
        return result;
    if (!stream_runs(plain_stream(request.per_thread, request.stream)))
        return graph_may_allocate(request.bytes) ?: ask_driver(request);
    if (!request.names_pool)
        result = DRIVER(cuDeviceGetMemPool, &request.pool, device);
    return result ?: request.pool ? borrow(request) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult from_current_pool(bool per_thread, CUdeviceptr *address, size_t bytes, CUstream stream) {
    return allocate((struct request){per_thread, false, address, bytes, NULL, stream});
}
EXPORT_STREAMED(cuMemAllocAsync, (CUdeviceptr * address, size_t bytes, CUstream stream), from_current_pool,
                address, bytes, stream)

static CUresult from_pool(bool per_thread, CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                          CUstream stream) {
    return allocate((struct request){per_thread, true, address, bytes, pool, stream});
}
EXPORT_STREAMED(cuMemAllocFromPoolAsync,
                (CUdeviceptr * address, size_t bytes, CUmemoryPool pool, CUstream stream), from_pool, address,
                bytes, pool, stream)

struct holding pool_take(CUdeviceptr address) {
    struct holding loan = {0};
    caches_enter();
    map_take(&loans, address, &loan);
    caches_leave();
    return loan;
}

CUresult pool_drop(CUresult result, struct holding loan) {
    if (!loan.key)
        return result;
    struct cache *cache = loan.owner;
    caches_enter();
    if (result == CUDA_SUCCESS) {
        cache->lent -= loan.bytes;
        cache_settle(cache);
    } else {
        map_put(&loans, loan);
    }
    caches_leave();
    return result;
}

static void note_place(CUmemoryPool pool, CUmemLocation location, CUmemAllocationType type) {
    caches_enter();
    struct cache *cache = cache_of_pool(pool);
    if (cache)
        cache->on_host = stays_on_host(location, type);
    caches_leave();
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    CUresult result = DRIVER(cuMemPoolCreate, pool, properties);
    if (result == CUDA_SUCCESS)
        note_place(*pool, properties->location, properties->allocType);
    return result;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    CUresult result = DRIVER(cuMemGetDefaultMemPool, pool, location, type);
    if (result == CUDA_SUCCESS)
        note_place(*pool, *location, type);
    return result;
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    CUresult result = DRIVER(cuMemGetMemPool, pool, location, type);
    if (result == CUDA_SUCCESS)
        note_place(*pool, *location, type);
    return result;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    caches_enter();
    CUresult result = DRIVER(cuMemPoolDestroy, pool);
    struct cache *cache = result == CUDA_SUCCESS ? cache_of_pool(pool) : NULL;
    if (cache) {
        cache->destroyed = true;
        cache_settle(cache);
    }
    caches_leave();
    return result;
}
