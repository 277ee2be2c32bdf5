#include "time/costs.h"

#include <stdlib.h>

/* A new kernel is trusted after this many timings. One that has surprised us starts again from 0. */
#define FIRST_TIMINGS 3
#define NOISE (10 * MICROSECOND)

_Atomic uint64_t costs[1 << COST_INDEX_BITS];

void cost_learn(kernel_id kernel, nanos length) {
    struct cost cost = cost_of(kernel);
    nanos expected = cost.length, average = expected + (length - expected) / 4;
    if (!expected) {
        cost.trust = STEADY - FIRST_TIMINGS + 1;
        average = length;
    } else if (labs(length - expected) <= expected / 4 + NOISE) {
        cost.trust += cost.trust < STEADY;
    } else {
        cost.trust = 0;
        average = MAX(average, length); /* Too low a guess lets too much work be queued. */
    }
    cost.tag = cost_tag(kernel);
    cost.length = (uint32_t)CLAMP(average, 1, (nanos)UINT32_MAX);
    uint64_t word;
    __builtin_memcpy(&word, &cost, sizeof word);
    atomic_store_explicit(cost_place(kernel), word, memory_order_relaxed);
}
