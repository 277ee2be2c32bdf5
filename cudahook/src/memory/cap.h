/* The rule that every kind of allocation follows: book first, and only then ask the driver. */
#pragma once

#include "memory/caches.h"
#include "pod/ledger.h"

static inline CUresult cap_refuse(void) {
    ledger_count_refusal();
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Like the driver on a full card, this empties the process's own caches before it gives up. */
static inline CUresult cap_reserve(uint64_t bytes) {
    if (ledger_reserve(bytes))
        return CUDA_SUCCESS;
    caches_refresh(true);
    return ledger_try_reserve(bytes) ? CUDA_SUCCESS : cap_refuse();
}

/* Managed memory moves to the card when it is used there, wherever it starts. */
static inline bool stays_on_host(CUmemLocation location, CUmemAllocationType type) {
    return type != CU_MEM_ALLOCATION_TYPE_MANAGED &&
           (location.type == CU_MEM_LOCATION_TYPE_HOST || location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ||
            location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT);
}
