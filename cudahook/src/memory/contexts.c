#include "memory/contexts.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/state.h"
#include "memory/cap.h"
#include "memory/cards.h"
#include "memory/owned.h"
#include "pod/pod.h"
#include "time/pacer.h"

/* A record is never freed, only used again, so that allocations can read them without the lock. */
struct context {
    atomic_bool alive;
    CUcontext _Atomic handle; /* NULL in a primary context, whose device stands for it */
    unsigned card;
    uint64_t charged;
    unsigned attached; /* by cuCtxAttach, so that as many cuCtxDetach leave it alive */
    struct context *next;
};

/* The lock is held across the driver's call, so that the records and the driver always agree. */
static PER_PROCESS pthread_mutex_t lock;
static PER_PROCESS struct context primaries[MOST_DEVICES];
static PER_PROCESS struct context *_Atomic created;

static struct context *by_handle(CUcontext handle) {
    struct context *context = created;
    while (context && !(context->alive && context->handle == handle))
        context = context->next;
    return context;
}

static struct context *primary_of(CUdevice device) {
    return device >= 0 && device < MOST_DEVICES && primaries[device].alive ? &primaries[device] : NULL;
}

static struct context *unused_record(void) {
    struct context *context = created;
    while (context && context->alive)
        context = context->next;
    if (!context && (context = calloc(1, sizeof *context))) {
        context->next = created;
        created = context;
    }
    return context;
}

static CUresult unlocking(CUresult result) {
    pthread_mutex_unlock(&lock);
    return result;
}

static void enliven(struct context *context) {
    context->attached = 0;
    context->alive = true;
    ledger_note_peak(context->card);
}

static void drop(struct context *context) {
    if (!context)
        return;
    owned_sweep(context, context->card);
    caches_refresh(false);
    ledger_release(context->card, context->charged);
    context->alive = false;
    overhead_follow(context->card, 0);
}

static bool is_active(CUdevice device) {
    unsigned flags;
    int active;
    return DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && active;
}

/* The runtime can start the primary context through a private table, a green context starts it, and a
 * reset one starts again by itself. It has its memory already, so it is charged whether it fits or not. */
static void adopt(CUdevice device, unsigned card) {
    overhead_bind();
    pthread_mutex_lock(&lock);
    struct context *context = &primaries[device];
    if (!context->alive && is_active(device)) {
        context->card = card;
        context->charged = overhead_after(device, card, false);
        ledger_add_found(card, context->charged);
        enliven(context);
    }
    pthread_mutex_unlock(&lock);
}

CUresult context_on(CUdevice device, unsigned *card) {
    CUresult result = pod_join() ?: card_take(device, card);
    if (result != CUDA_SUCCESS)
        return result;
    if (!primaries[device].alive && is_active(device))
        adopt(device, *card);
    overhead_follow(*card, 500 * MILLISECOND);
    return CUDA_SUCCESS;
}

/* A context that cuCtxCreate did not make is the primary one, or a green part of it. */
CUresult context_current(void **owner, unsigned *card) {
    CUcontext handle = NULL;
    CUdevice device = 0;
    CUresult result = pod_join() ?: DRIVER(cuCtxGetDevice, &device) ?: context_on(device, card) ?: created ? DRIVER(cuCtxGetCurrent, &handle) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        *owner = by_handle(handle) ?: &primaries[device];
    return result;
}

CUdevice context_device(void) {
    CUdevice device;
    return DRIVER(cuCtxGetDevice, &device) == CUDA_SUCCESS ? device : 0;
}

void contexts_adopt(void) {
    int count = 0;
    if (!pod_has_joined() || DRIVER(cuDeviceGetCount, &count) != CUDA_SUCCESS)
        return;
    for (CUdevice device = 0; device < count; device++)
        if (is_active(device))
            context_on(device, &(unsigned){0});
}

/* Books what a new context is expected to take. Where its true size will be known, less is enough to try. */
static CUresult book(struct context *context, CUdevice device, unsigned card) {
    if (!context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct bounds bounds = overhead_before(device);
    bool roomy = ledger_reserve(card, bounds.expected);
    context->card = card;
    context->charged = roomy ? bounds.expected : bounds.least;
    return roomy ? CUDA_SUCCESS : cap_reserve(card, bounds.least);
}

/* Ends the driver's call by charging the context's true size. If that does not fit, the call is undone. */
static CUresult settle(CUresult result, struct context *context, CUdevice device, const CUcontext *handle) {
    bool is_primary = context == &primaries[device];
    uint64_t size = result == CUDA_SUCCESS ? overhead_after(device, context->card, true) : 0;
    uint64_t more = minus(size, context->charged);
    if (!ledger_reserve(context->card, more) && !loan_reserve(context->card, more, IMPATIENT)) {
        if (is_primary)
            DRIVER(cuDevicePrimaryCtxRelease_v2, device);
        else
            DRIVER(cuCtxDestroy_v2, *handle);
        result = cap_refuse(context->card);
        size = 0;
    }
    ledger_release(context->card, minus(context->charged, size));
    if (result == CUDA_SUCCESS) {
        context->handle = is_primary ? NULL : *handle;
        context->charged = size;
        enliven(context);
    }
    return result;
}

/* Takes the lock, unless it fails. */
static CUresult begin_making(CUdevice device, unsigned *card) {
    CUresult result = context_on(device, card);
    if (result == CUDA_SUCCESS) {
        overhead_bind();
        pthread_mutex_lock(&lock);
    }
    return result;
}

#define CREATE(symbol, handle, ...)                                                                          \
    ({                                                                                                       \
        unsigned card;                                                                                       \
        CUresult result = begin_making(device, &card);                                                       \
        struct context *context = result == CUDA_SUCCESS ? unused_record() : NULL;                           \
        result                                                                                               \
            ?: unlocking(book(context, device, card)                                                         \
                             ?: settle(DRIVER(symbol, handle, __VA_ARGS__), context, device, handle));       \
    })

CUresult cuCtxCreate(CUcontext *handle, unsigned flags, CUdevice device) {
    return CREATE(cuCtxCreate, handle, flags, device);
}

CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice device) {
    return CREATE(cuCtxCreate_v2, handle, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *handle, CUexecAffinityParam *affinities, int count, unsigned flags,
                        CUdevice device) {
    return CREATE(cuCtxCreate_v3, handle, affinities, count, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *parameters, unsigned flags, CUdevice device) {
    return CREATE(cuCtxCreate_v4, handle, parameters, flags, device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    unsigned card;
    CUresult result = begin_making(device, &card);
    if (result != CUDA_SUCCESS)
        return result;
    struct context *context = &primaries[device];
    if (context->alive)
        return unlocking(DRIVER(cuDevicePrimaryCtxRetain, handle, device));
    return unlocking(
        book(context, device, card)
            ?: settle(DRIVER(cuDevicePrimaryCtxRetain, handle, device), context, device, handle));
}

/* The pacer's events die with their context, so it lets go of them first. */
static void begin_ending(void) {
    driver_bind(CUDA);
    pacer_forget();
    pthread_mutex_lock(&lock);
}

/* Defines `symbol` and its second form, which may end a context. `after` takes the driver's result. */
#define FORM(symbol, type, after)                                                                            \
    CUresult symbol(type subject) {                                                                          \
        begin_ending();                                                                                      \
        return after(DRIVER(symbol, subject), subject);                                                      \
    }
#define BOTH_FORMS(symbol, type, after) FORM(symbol, type, after) FORM(symbol##_v2, type, after)

static CUresult destroyed(CUresult result, CUcontext handle) {
    if (result == CUDA_SUCCESS)
        drop(by_handle(handle));
    return unlocking(result);
}
BOTH_FORMS(cuCtxDestroy, CUcontext, destroyed)

CUresult cuCtxAttach(CUcontext *handle, unsigned flags) {
    CUresult result = DRIVER(cuCtxAttach, handle, flags);
    pthread_mutex_lock(&lock);
    struct context *context = result == CUDA_SUCCESS ? by_handle(*handle) : NULL;
    if (context)
        context->attached++;
    return unlocking(result);
}

CUresult cuCtxDetach(CUcontext handle) {
    begin_ending();
    CUresult result = DRIVER(cuCtxDetach, handle);
    struct context *context = result == CUDA_SUCCESS ? by_handle(handle) : NULL;
    if (context && context->attached-- == 0)
        drop(context);
    return unlocking(result);
}

static CUresult released(CUresult result, CUdevice device) {
    if (result == CUDA_SUCCESS && !is_active(device))
        drop(primary_of(device));
    return unlocking(result);
}
BOTH_FORMS(cuDevicePrimaryCtxRelease, CUdevice, released)

static CUresult was_reset(CUresult result, CUdevice device) {
    if (result == CUDA_SUCCESS)
        drop(primary_of(device));
    return unlocking(result);
}
BOTH_FORMS(cuDevicePrimaryCtxReset, CUdevice, was_reset)

/* A green context is a part of the primary one, which owns its memory. */
CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
    begin_ending();
    return unlocking(DRIVER(cuGreenCtxDestroy, handle));
}
