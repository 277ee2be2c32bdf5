/* What a context sets aside for its kernels: a heap, a buffer for printf, and a stack for every thread that
 * the card can run at once. The default sizes are part of the context's overhead. */
#pragma once

#include "intercept/driver.h"

#define USUAL_STACK 1024

/* Returns what stacks of this size take of the card, or 0 if the driver does not say. */
uint64_t stacks_of(CUdevice device, uint64_t size);

/* Books the stacks of the current context for a kernel that needs this size. The driver enlarges them by
 * itself when it launches such a kernel, and leaves them so. */
CUresult stacks_prepare(uint64_t size);
