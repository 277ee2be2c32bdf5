/* What sets one simulated card apart from another. Each is a word in the card's conditions.
 *
 *   context=MIB    A context takes this much of the card.
 *   sms=N          It has this many multiprocessors, and each runs `threads=N` threads.
 *   numa=N         It hangs on this NUMA node, and perhaps on the PCIe switch `switch=N`.
 *   nvlink=N       NVLink joins it to the other cards that have this number.
 *   nolinks        NVML cannot tell how it is linked.
 *   hostpids       NVML lists processes by their numbers on the host, as older drivers do.
 *   nopids         NVML cannot list processes.
 *   listing=MS     NVML takes this long to list them.
 *   notimes        NVML cannot tell how much of the card each process uses.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "cards.h"

/* Returns the number after `name`, which ends in "=". */
static inline long trait(const struct card *card, const char *name, long otherwise) {
    const char *found = strstr(card->conditions, name);
    return found ? atol(found + strlen(name)) : otherwise;
}

static inline long multiprocessors(const struct card *card) {
    return trait(card, "sms=", 82);
}

static inline long threads_of_each(const struct card *card) {
    return trait(card, "threads=", 1536);
}
