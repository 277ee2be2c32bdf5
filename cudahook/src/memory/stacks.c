#include "memory/stacks.h"

#include "base/numbers.h"
#include "base/state.h"
#include "memory/cap.h"
#include "memory/contexts.h"
#include "memory/owned.h"

/* Held while a record is out of its table. */
static PER_PROCESS pthread_mutex_t lock;

uint64_t stacks_of(CUdevice device, uint64_t size) {
    int multiprocessors = 0, threads = 0;
    DRIVER(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    DRIVER(cuDeviceGetAttribute, &threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
    return times((uint64_t)multiprocessors * (uint64_t)threads, size);
}

static uint64_t beyond_usual(uint64_t size) {
    return stacks_of(context_device(), minus(size, USUAL_STACK));
}

static uint64_t present_size(void) {
    size_t size = 0;
    DRIVER(cuCtxGetLimit, &size, CU_LIMIT_STACK_SIZE);
    return size;
}

/* Takes the lock and the current context's record, unless it fails. Stacks may have grown unseen. */
static CUresult begin(enum owned_kind kind, struct record *record) {
    CUresult result = context_current(&record->owner, &record->card);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&lock);
    record->key = (uintptr_t)record->owner;
    record->bytes = owned_take(kind, record->key).bytes;
    uint64_t unseen = kind == STACKS ? minus(beyond_usual(present_size()), record->bytes) : 0;
    ledger_add_found(record->card, unseen);
    record->bytes += unseen;
    return CUDA_SUCCESS;
}

static CUresult book(struct record *record, uint64_t bytes) {
    CUresult result = cap_reserve(record->card, minus(bytes, record->bytes));
    if (result == CUDA_SUCCESS)
        record->bytes = MAX(record->bytes, bytes);
    return result;
}

static CUresult end(CUresult result, enum owned_kind kind, struct record record) {
    owned_keep(CUDA_SUCCESS, kind, record);
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult stacks_prepare(uint64_t size) {
    if (size <= USUAL_STACK || size <= present_size())
        return CUDA_SUCCESS;
    struct record record = {0};
    CUresult result = begin(STACKS, &record);
    if (result != CUDA_SUCCESS)
        return result;
    result = book(&record, beyond_usual(size));
    return end(result, STACKS, record);
}

CUresult cuCtxSetLimit(CUlimit limit, size_t size) {
    static const enum owned_kind KINDS[] = {[CU_LIMIT_STACK_SIZE] = STACKS,
                                            [CU_LIMIT_PRINTF_FIFO_SIZE] = PRINTF_BUFFER,
                                            [CU_LIMIT_MALLOC_HEAP_SIZE] = MALLOC_HEAP};
    if (limit >= COUNT(KINDS))
        return DRIVER(cuCtxSetLimit, limit, size);
    struct record record = {0};
    CUresult result = begin(KINDS[limit], &record);
    if (result != CUDA_SUCCESS)
        return result;
    uint64_t before = record.bytes, wanted = limit == CU_LIMIT_STACK_SIZE ? beyond_usual(size) : size;
    result = book(&record, wanted) ?: DRIVER(cuCtxSetLimit, limit, size);
    uint64_t after = result == CUDA_SUCCESS ? wanted : before;
    ledger_release(record.card, record.bytes - after);
    record.bytes = after;
    return end(result, KINDS[limit], record);
}
