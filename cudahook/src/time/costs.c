#include "time/costs.h"

#include <stdlib.h>

/* How many timings must agree before a kernel is trusted: at first, and after one that did not.
 * A kernel that has once run far longer than usual needs all of STEADY, since each such run that
 * passes untimed is card time for nothing. */
#define FIRST_TIMINGS 3
#define TIMINGS_AFTER_SURPRISE 64
#define FAR_LONGER MILLISECOND
#define NOISE (10 * MICROSECOND)

_Atomic uint64_t costs[1 << COST_INDEX_BITS];

void cost_learn(kernel_id kernel, nanos length, nanos stalled) {
    struct cost cost = cost_of(kernel);
    nanos expected = cost.length, average = expected + (length - expected) / 4;
    if (!expected) {
        cost.trust = STEADY - FIRST_TIMINGS + 1;
        average = length;
    } else if (labs(length - expected) <= expected / 4 + NOISE) {
        cost.trust = (uint16_t)MIN(cost.trust + 1, STEADY);
    } else {
        bool wild = length - stalled > 4 * expected + FAR_LONGER;
        cost.trust = wild ? 0 : MIN(cost.trust, STEADY - TIMINGS_AFTER_SURPRISE);
        average = MAX(average, length); /* Too low a guess lets too much work be queued. */
    }
    cost.tag = cost_tag(kernel);
    cost.length = (uint32_t)CLAMP(average, 1, (nanos)UINT32_MAX);
    uint64_t word;
    __builtin_memcpy(&word, &cost, sizeof word);
    atomic_store_explicit(cost_place(kernel), word, memory_order_relaxed);
}
