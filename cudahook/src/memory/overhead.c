#include "memory/overhead.h"

#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/state.h"
#include "intercept/dlsym.h"
#include "memory/cards.h"
#include "memory/stacks.h"
#include "pod/grant.h"
#include "pod/ledger.h"

#define SMALLEST_ESTIMATE (256 * MIB)
#define UNKNOWN_CARD (640 * MIB)
#define EAGER_MODULES (768 * MIB)
#define MOST_LISTED 1024
#define NOT_AVAILABLE ULLONG_MAX
#define FIND(library, symbol) ((__typeof__(&symbol))real_dlsym()(library, #symbol))

/* NVML's figures for the memory that each process has on a card. The card's free memory cannot stand in
 * for ours, because neighbours change that at any moment. */
struct listing {
    unsigned count;
    nvmlProcessInfo_v1_t processes[MOST_LISTED];
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct {
        uint64_t measured; /* the size of its first context, or 0 */
        unsigned card;
    } devices[MOST_DEVICES];
    _Atomic unsigned pid; /* as NVML knows us, or 0 */
    uint64_t growth[MAX_POD_CARDS];
    _Atomic uint64_t unfit[MAX_POD_CARDS]; /* the part of that which found no room under the cap */
    _Atomic nanos followed_at[MAX_POD_CARDS];
    bool listed_before;
    struct listing before, current; /* These are too large for a thread's stack. */
} overhead;

static bool is_automatic(void) {
    return limits.context_overhead == OVERHEAD_AUTO;
}

static PER_PROCESS struct {
    atomic_bool tried;
    __typeof__(&nvmlDeviceGetHandleByUUID) _Atomic find_device;
    __typeof__(&nvmlDeviceGetComputeRunningProcesses) _Atomic list;
} nvml;

/* NVML counts its starts, so ours neither depends on the program's nor disturbs it. */
void overhead_bind(void) {
    if (nvml.tried || !is_automatic())
        return;
    void *library = real_dlopen()("libnvidia-ml.so.1", RTLD_LAZY);
    __typeof__(&nvmlInit_v2) start = library ? FIND(library, nvmlInit_v2) : NULL;
    if (start && start() == NVML_SUCCESS) {
        nvml.find_device = FIND(library, nvmlDeviceGetHandleByUUID);
        nvml.list = FIND(library, nvmlDeviceGetComputeRunningProcesses);
    }
    dlerror();
    nvml.tried = true;
}

/* Returns false if NVML is missing or cannot tell. */
static bool list_processes(CUdevice device, struct listing *listing) {
    char uuid[UUID_SIZE];
    nvmlDevice_t handle;
    listing->count = MOST_LISTED;
    return nvml.find_device && nvml.list && card_uuid(device, uuid) == CUDA_SUCCESS &&
           nvml.find_device(uuid, &handle) == NVML_SUCCESS &&
           nvml.list(handle, &listing->count, listing->processes) == NVML_SUCCESS;
}

/* Returns how often the number is listed. Processes of different containers can have the same one. */
static unsigned look_up(const struct listing *listing, unsigned pid, uint64_t *bytes) {
    unsigned found = 0;
    for (unsigned index = 0; index < listing->count; index++)
        if (listing->processes[index].pid == pid) {
            *bytes = listing->processes[index].usedGpuMemory;
            found++;
        }
    return found;
}

/* Returns what the process with this number has, or 0 if the listing does not say. */
static uint64_t bytes_of(const struct listing *listing, unsigned pid) {
    uint64_t bytes = 0;
    return pid && look_up(listing, pid, &bytes) == 1 && bytes != NOT_AVAILABLE ? bytes : 0;
}

/* Returns the number under which NVML lists us, or 0. Older drivers use the host's numbers, and then we are
 * the only process that has appeared since `before`, which may be NULL. */
static unsigned our_pid(const struct listing *before, const struct listing *after) {
    unsigned own = (unsigned)getpid(), newcomer = 0, newcomers = 0;
    for (unsigned index = 0; index < after->count; index++) {
        unsigned pid = after->processes[index].pid;
        if (before && look_up(before, pid, &(uint64_t){0}))
            continue;
        if (pid == own)
            return own;
        newcomer = pid;
        newcomers++;
    }
    return before && newcomers == 1 ? newcomer : 0;
}

/* The contexts that are reported for the RTX 3090, A100, H200 and B200 are 1.9 to 2.1 times their stacks. */
static uint64_t estimate(CUdevice device) {
    uint64_t stacks = stacks_of(device, USUAL_STACK),
             lazy = MAX(rounded_up(stacks * 21 / 10, 2 * MIB), SMALLEST_ESTIMATE);
    CUmoduleLoadingMode mode = 0;
    DRIVER(cuModuleGetLoadingMode, &mode);
    return (stacks ? lazy : UNKNOWN_CARD) + (mode == CU_MODULE_LAZY_LOADING ? 0 : EAGER_MODULES);
}

struct bounds overhead_before(CUdevice device) {
    if (!is_automatic())
        return (struct bounds){limits.context_overhead, limits.context_overhead};
    pthread_mutex_lock(&overhead.lock);
    uint64_t measured = overhead.devices[device].measured, expected = measured ?: estimate(device);
    overhead.listed_before = !measured && list_processes(device, &overhead.before);
    struct bounds bounds = {overhead.listed_before ? stacks_of(device, USUAL_STACK) : expected, expected};
    pthread_mutex_unlock(&overhead.lock);
    return bounds;
}

static uint64_t measure(CUdevice device, const struct listing *before) {
    if (!list_processes(device, &overhead.current))
        return 0;
    overhead.pid = overhead.pid ?: our_pid(before, &overhead.current);
    uint64_t bytes = bytes_of(&overhead.current, overhead.pid);
    return minus(bytes, before ? bytes_of(before, overhead.pid) : 0);
}

uint64_t overhead_after(CUdevice device, unsigned card, bool seen) {
    if (!is_automatic())
        return limits.context_overhead;
    pthread_mutex_lock(&overhead.lock);
    uint64_t measured = overhead.devices[device].measured
                            ?: measure(device, seen && overhead.listed_before ? &overhead.before : NULL);
    overhead.devices[device].measured = measured;
    overhead.devices[device].card = card;
    pthread_mutex_unlock(&overhead.lock);
    return measured ?: estimate(device);
}

static bool really_used(unsigned card, uint64_t *bytes) {
    *bytes = 0;
    for (CUdevice device = 0; device < MOST_DEVICES; device++) {
        if (!overhead.devices[device].measured || overhead.devices[device].card != card)
            continue;
        if (!list_processes(device, &overhead.current))
            return false;
        *bytes += bytes_of(&overhead.current, overhead.pid);
    }
    return true;
}

uint64_t overhead_past_cap(unsigned card) {
    uint64_t unfit = overhead.unfit[card], excess = unfit ? minus(ledger_counted(card), terms[card].cap) : 0;
    return MIN(unfit, excess);
}

void overhead_follow(unsigned card, nanos fresh) {
    if (!overhead.pid || clock_now() - overhead.followed_at[card] < fresh)
        return;
    overhead.followed_at[card] = clock_now();
    pthread_mutex_lock(&overhead.lock);
    /* Other threads may allocate and free meanwhile, so the larger of two looks at our charges counts. */
    uint64_t earlier = ledger_booked(card), real, *growth = &overhead.growth[card];
    if (really_used(card, &real)) {
        uint64_t later = ledger_booked(card), grown = minus(real, MAX(earlier, later) - *growth);
        if (grown > *growth)
            ledger_add_found(card, grown - *growth);
        else
            ledger_release(card, *growth - grown);
        overhead.unfit[card] = minus(overhead.unfit[card] + grown, *growth);
        overhead.unfit[card] = overhead_past_cap(card);
        *growth = grown;
    }
    pthread_mutex_unlock(&overhead.lock);
}
