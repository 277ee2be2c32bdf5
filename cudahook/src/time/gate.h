/* The fast path of a launch: no lock, no clock and no system call.
 *
 * After each timed launch the meter opens the gate for a little more work. Kernels that have always
 * taken the same time pass on that credit, and are charged what they took before.
 */
#pragma once

#include "time/costs.h"

#define ONE_LAUNCH ((uint64_t)1 << 32)

struct gate {
    atomic_bool unpaced;     /* the pod is alone on the card and has no limit */
    _Atomic uint64_t credit; /* launches in the high half, nanoseconds in the low */
};

extern __attribute__((visibility("hidden"))) struct gate gate;

static inline bool gate_pass(kernel_id kernel) {
    if (atomic_load_explicit(&gate.unpaced, memory_order_relaxed))
        return true;
    struct cost cost = cost_of(kernel);
    uint64_t credit = atomic_load_explicit(&gate.credit, memory_order_relaxed);
    return cost.trust == STEADY && credit >= ONE_LAUNCH && (uint32_t)credit >= cost.length &&
           atomic_compare_exchange_strong(&gate.credit, &credit, credit - ONE_LAUNCH - cost.length);
}

/* The rest is for the meter, under its lock. Each returns the work that has passed since the last call. */
nanos gate_open(nanos mean_length);
nanos gate_shut(void);
nanos gate_collect(void);
