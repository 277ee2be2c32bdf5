/* The pod's limits, from the read-only file that hook/formats.py writes. */
#pragma once

#include <stdint.h>

#define WHOLE_CARD 1000

struct limits {
    uint64_t memory;           /* bytes */
    uint64_t context_overhead; /* bytes */
    uint64_t request;          /* thousandths of the card's time */
    uint64_t limit;
    uint64_t pod; /* tells this pod's processes from their neighbours */
};

extern __attribute__((visibility("hidden"))) struct limits limits;

/* Fills `limits`. Returns NULL, or what is wrong with the file. */
const char *limits_read(const char *path);
