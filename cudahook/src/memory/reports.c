/* What programs are told of a card: that it has the pod's size, and that what the pod could get now is free.
 */
#include "base/numbers.h"
#include "memory/cap.h"
#include "memory/cards.h"
#include "memory/contexts.h"
#include "pod/grant.h"
#include "pod/pod.h"

static uint64_t total_of(int card, uint64_t card_total) {
    uint64_t size = terms[MAX(card, 0)].size;
    return MIN(card_total, size);
}

/* A card that is not the pod's looks like a full one. No more is free than the card really has: a program
 * would size itself by it, and fail. */
static nvmlMemory_t share_of(int card, uint64_t card_total, uint64_t card_free) {
    uint64_t total = total_of(card, card_total);
    if (card == NOT_OURS)
        return (nvmlMemory_t){.total = total, .used = total};
    contexts_adopt();
    caches_refresh(false);
    overhead_follow((unsigned)card, 10 * MILLISECOND);
    uint64_t used = ledger_counted((unsigned)card);
    uint64_t reach = loan_reach((unsigned)card), left = minus(MIN(reach, total), used);
    return (nvmlMemory_t){.total = total, .free = MIN(left, card_free), .used = MIN(used, total)};
}

#define REPORT(symbol, device, left, total, ...)                                                             \
    ({                                                                                                       \
        CUresult result = pod_open() ? DRIVER(symbol, __VA_ARGS__) : CUDA_ERROR_NOT_PERMITTED;               \
        int card = result == CUDA_SUCCESS ? card_of_device(device) : NOT_OURS;                               \
        __typeof__(total) free_ = (left);                                                                    \
        if (result == CUDA_SUCCESS && free_)                                                                 \
            *free_ = (__typeof__(*total))share_of(card, UINT64_MAX, *free_).free;                            \
        if (result == CUDA_SUCCESS && total)                                                                 \
            *total = (__typeof__(*total))total_of(card, *total);                                             \
        result;                                                                                              \
    })

CUresult cuMemGetInfo(unsigned *free, unsigned *total) {
    return REPORT(cuMemGetInfo, context_device(), free, total, free, total);
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    return REPORT(cuMemGetInfo_v2, context_device(), free, total, free, total);
}

CUresult cuDeviceTotalMem(unsigned *total, CUdevice device) {
    return REPORT(cuDeviceTotalMem, device, NULL, total, total, device);
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    return REPORT(cuDeviceTotalMem_v2, device, NULL, total, total, device);
}

/* As in NVML itself, this version counts what is reserved as used. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlReturn_t result =
        pod_open() ? DRIVER_NVML(nvmlDeviceGetMemoryInfo, device, memory) : NVML_ERROR_NO_PERMISSION;
    if (result == NVML_SUCCESS) {
        *memory = share_of(card_of_nvml(device), memory->total, memory->free);
        memory->used = memory->total - memory->free;
    }
    return result;
}

/* The part of its size that the pod does not use and cannot get now shows as reserved. */
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlReturn_t result =
        pod_open() ? DRIVER_NVML(nvmlDeviceGetMemoryInfo_v2, device, memory) : NVML_ERROR_NO_PERMISSION;
    if (result == NVML_SUCCESS) {
        nvmlMemory_t share = share_of(card_of_nvml(device), memory->total, memory->free);
        uint64_t reserved = share.total - share.free - share.used;
        *memory = (nvmlMemory_v2_t){memory->version, share.total, reserved, share.free, share.used};
    }
    return result;
}
