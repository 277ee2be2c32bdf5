/* A copy to the host waits for the work before it, and many programs synchronise in no other way. */
#include "time/pacer.h"

#define BLOCKING(symbol, to_type, from_type, size_type)                                                      \
    CUresult symbol(to_type to, from_type from, size_type bytes) {                                           \
        return SYNCHRONIZING(DRIVER(symbol, to, from, bytes));                                               \
    }

BLOCKING(cuMemcpy, CUdeviceptr, CUdeviceptr, size_t)
BLOCKING(cuMemcpy_ptds, CUdeviceptr, CUdeviceptr, size_t)
BLOCKING(cuMemcpyDtoH, void *, unsigned, unsigned)
BLOCKING(cuMemcpyDtoH_v2, void *, CUdeviceptr, size_t)
BLOCKING(cuMemcpyDtoH_v2_ptds, void *, CUdeviceptr, size_t)
