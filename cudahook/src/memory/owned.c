#include "memory/owned.h"

#include "base/state.h"
#include "pod/ledger.h"

static PER_PROCESS pthread_mutex_t lock;
static PER_PROCESS struct map owned[OWNED_KINDS];

static void put(enum owned_kind kind, struct holding holding) {
    pthread_mutex_lock(&lock);
    map_put(&owned[kind], holding);
    pthread_mutex_unlock(&lock);
}

CUresult owned_keep(CUresult result, enum owned_kind kind, struct holding holding) {
    if (result == CUDA_SUCCESS)
        put(kind, holding);
    else
        ledger_release(holding.bytes);
    return result;
}

struct holding owned_take(enum owned_kind kind, uint64_t key) {
    struct holding holding = {0};
    pthread_mutex_lock(&lock);
    map_take(&owned[kind], key, &holding);
    pthread_mutex_unlock(&lock);
    return holding;
}

CUresult owned_drop(CUresult result, enum owned_kind kind, struct holding holding) {
    if (holding.key && result == CUDA_SUCCESS)
        ledger_release(holding.bytes);
    else if (holding.key)
        put(kind, holding);
    return result;
}

void owned_sweep(CUcontext context) {
    pthread_mutex_lock(&lock);
    for (int kind = 0; kind < OWNED_KINDS; kind++)
        ledger_release(map_sweep(&owned[kind], context));
    pthread_mutex_unlock(&lock);
}
