/* Memory that a kernel takes with no call that allocates: its stacks, and its module's code and variables.
 *
 * A kernel is looked at before its first launch. The size of its stack is known beforehand. What its module
 * takes can only be measured, once the driver has loaded that.
 */
#pragma once

#include "base/numbers.h"
#include "intercept/driver.h"

#define HARMLESS_BITS 10

/* Some of the kernels that are loaded and fit the usual stacks. Reading this needs no lock. */
extern __attribute__((visibility("hidden"))) CUfunction _Atomic harmless_kernels[1 << HARMLESS_BITS];

static inline CUfunction _Atomic *harmless_place(CUfunction function) {
    return &harmless_kernels[scramble((uintptr_t)function) >> (64 - HARMLESS_BITS)];
}

static inline bool kernel_is_harmless(CUfunction function) {
    return atomic_load_explicit(harmless_place(function), memory_order_relaxed) == function;
}

/* Books what a launch in this stream will take. */
CUresult kernel_prepare(CUfunction function, CUstream stream);
