/* Memory that belongs to a context, and is freed with it. */
#pragma once

#include "base/map.h"
#include "intercept/driver.h"

enum owned_kind { LINEAR, ARRAY, MIPMAP, MALLOC_HEAP, PRINTF_BUFFER, STACKS, OWNED_KINDS };

/* Begins an allocation of `record->bytes` in the current context. Books them as the driver rounds them,
 * and fills in the rest of the record. */
CUresult owned_reserve(struct record *record);

/* Returns what an allocation of this size takes of the card. */
uint64_t owned_rounded(uint64_t bytes);

/* Ends a call that had `record.bytes` booked for it: keeps the record, or gives the bytes back. */
CUresult owned_keep(CUresult result, enum owned_kind kind, struct record record);

/* A whole allocation. The first parameter of the driver's `symbol` takes its address or handle. */
#define ALLOCATE(kind, bytes_, symbol, handle, ...)                                                          \
    ({                                                                                                       \
        struct record record = {.bytes = (bytes_)};                                                          \
        CUresult result = owned_reserve(&record);                                                            \
        if (result == CUDA_SUCCESS) {                                                                        \
            result = DRIVER(symbol, handle, __VA_ARGS__);                                                    \
            record.key = result == CUDA_SUCCESS ? (uintptr_t)*(handle) : 0;                                  \
            owned_keep(result, kind, record);                                                                \
        }                                                                                                    \
        result;                                                                                              \
    })

/* A free takes the record out before the driver is called: once the driver has freed the address,
 * another thread may be given it. `owned_drop` then ends the call. An unknown key gives all zeros. */
struct record owned_take(enum owned_kind kind, uint64_t key);
CUresult owned_drop(CUresult result, enum owned_kind kind, struct record record);

void owned_sweep(const void *owner, unsigned card);
