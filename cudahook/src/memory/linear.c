/* Plain device memory. */
#include "base/numbers.h"
#include "memory/cap.h"
#include "memory/contexts.h"
#include "memory/owned.h"
#include "memory/pools.h"

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    return ALLOCATE(LINEAR, bytes, cuMemAlloc_v2, address, bytes);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    return ALLOCATE(LINEAR, bytes, cuMemAllocManaged, address, bytes, flags);
}

/* The driver chooses the pitch. This is booked beforehand, and the difference once it is known. */
static uint64_t pitched_bytes(uint64_t width, uint64_t height) {
    return times(rounded_up(width, 512), height);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element) {
    struct record record = {.bytes = pitched_bytes(width, height)};
    CUresult result = owned_reserve(&record);
    if (result != CUDA_SUCCESS)
        return result;
    result = DRIVER(cuMemAllocPitch_v2, address, pitch, width, height, element);
    if (result != CUDA_SUCCESS)
        return owned_keep(result, LINEAR, record);
    record.key = *address;
    uint64_t bytes = owned_rounded(times(*pitch, height));
    result = cap_reserve(record.card, minus(bytes, record.bytes));
    if (result == CUDA_SUCCESS) {
        ledger_release(record.card, minus(record.bytes, bytes));
        record.bytes = bytes;
    } else {
        DRIVER(cuMemFree_v2, *address);
    }
    return owned_keep(result, LINEAR, record);
}

/* Either way to free takes plain memory and a pool's alike. */
#define FREE(address, call)                                                                                  \
    ({                                                                                                       \
        struct record owned = owned_take(LINEAR, address);                                                   \
        struct record pooled = owned.key ? (struct record){0} : pool_take(address);                          \
        pool_drop(owned_drop(call, LINEAR, owned), pooled);                                                  \
    })

CUresult cuMemFree_v2(CUdeviceptr address) {
    return FREE(address, DRIVER(cuMemFree_v2, address));
}

static CUresult free_in_stream(bool per_thread, CUdeviceptr address, CUstream stream) {
    return FREE(address, DRIVER_STREAMED(per_thread, cuMemFreeAsync, address, stream));
}
EXPORT_STREAMED(cuMemFreeAsync, (CUdeviceptr address, CUstream stream), free_in_stream, address, stream)

/* The forms from before CUDA 3.2, with 32-bit addresses. */

CUresult cuMemAlloc(unsigned *address, unsigned bytes) {
    return ALLOCATE(LINEAR, bytes, cuMemAlloc, address, bytes);
}

CUresult cuMemAllocPitch(unsigned *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element) {
    return ALLOCATE(LINEAR, pitched_bytes(width, height), cuMemAllocPitch, address, pitch, width, height,
                    element);
}

CUresult cuMemFree(unsigned address) {
    return FREE(address, DRIVER(cuMemFree, address));
}
