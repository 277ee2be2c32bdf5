/* State that belongs to one process.
 *
 * A forked child owns none of its parent's memory on the card, nor its threads, slot or seat. So every
 * such variable, locks included, is declared PER_PROCESS and starts as all zeros; a child zeroes them
 * all at once, and starts afresh if it uses CUDA.
 */
#pragma once

#include <pthread.h>
#include <string.h>

#define PER_PROCESS __attribute__((section("per_process")))

static inline void state_forget(void) {
    extern __attribute__((visibility("hidden"))) char __start_per_process[], __stop_per_process[];
    memset(__start_per_process, 0, (size_t)(__stop_per_process - __start_per_process));
}
