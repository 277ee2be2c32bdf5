/* What the driver takes for a context outside any allocation: the size that the limits state, or with
 * `auto`, what NVML says, or else an estimate for the card. */
#pragma once

#include "base/clock.h"
#include "intercept/driver.h"

/* This takes the loader's lock, so it is done before any lock of ours is held. */
void overhead_bind(void);

struct bounds {
    uint64_t least; /* Without this much room, the context is not even tried. */
    uint64_t expected;
};

/* These two surround the making of a context, under the contexts' lock. A context that was made unseen
 * gets only the second, which returns what it counts for. */
struct bounds overhead_before(CUdevice device);
uint64_t overhead_after(CUdevice device, unsigned card, bool seen);

/* A context grows as kernels are loaded. With `auto`, this charges whatever NVML says
 * that the process has beyond its charges. It does not ask if its last answer is younger than `fresh`. */
void overhead_follow(unsigned card, nanos fresh);

/* Returns how far that growth has taken the pod past its cap. A cap that fell later adds nothing to it. */
uint64_t overhead_past_cap(unsigned card);
