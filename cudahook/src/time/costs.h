/* How long each kernel has taken before. A kernel here is a function with a grid, or a graph. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/numbers.h"

#define COST_INDEX_BITS 16
#define STEADY UINT16_MAX

typedef uint64_t kernel_id;

/* One word, so that a launch can read it without a lock. */
struct cost {
    uint32_t length; /* nanoseconds; 0 for a kernel that has never been timed */
    uint16_t tag;
    uint16_t trust; /* rises with each timing that agrees, up to STEADY */
};

/* Kernels that meet in one place push each other out, and are only timed more often. */
extern __attribute__((visibility("hidden"))) _Atomic uint64_t costs[1 << COST_INDEX_BITS];

static inline kernel_id kernel_of(const void *function, unsigned x, unsigned y, unsigned z) {
    uint64_t grid = x ^ (uint64_t)y << 32 ^ (uint64_t)z << 48;
    return scramble(scramble(grid) ^ (uintptr_t)function);
}

static inline _Atomic uint64_t *cost_place(kernel_id kernel) {
    return &costs[kernel >> (64 - COST_INDEX_BITS)];
}

static inline uint16_t cost_tag(kernel_id kernel) {
    return (uint16_t)(kernel >> 32);
}

static inline struct cost cost_of(kernel_id kernel) {
    uint64_t word = atomic_load_explicit(cost_place(kernel), memory_order_relaxed);
    struct cost cost;
    __builtin_memcpy(&cost, &word, sizeof cost);
    return cost.tag == cost_tag(kernel) ? cost : (struct cost){0};
}

/* `stalled` is how long the host took over the launch, which the timing may include. */
void cost_learn(kernel_id kernel, nanos length, nanos stalled);
