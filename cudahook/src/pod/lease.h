/* The card's lease file, which every pod on the card can write.
 *
 * Each process has a seat in it, writes only that, and writes it again and again while it wants the
 * card. A seat counts only while its checksum is right and its heartbeat is fresh. So garbage and
 * truncation heal within a heartbeat, and a stopped or dead process is soon passed over. The file is
 * never touched through memory, where its truncation would raise SIGBUS.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

#define SEATS 256
#define HEARTBEAT (10 * MILLISECOND)
#define STALE_AFTER (100 * MILLISECOND)

/* A process that rests is at its limit. From WAITING on, it wants the card now. */
enum wish { IDLE, RESTING, WAITING, HOLDING };

struct seat {
    uint64_t pod;
    nanos heartbeat;
    nanos virtual_time; /* these two are explained in time/fair.h */
    nanos virtual_clock;
    uint16_t request;
    uint16_t wish;
    uint16_t version;
    uint16_t index;
    uint32_t next_launch; /* its expected length in nanoseconds, or 0 */
    uint32_t checksum;
};

/* The others' sound seats. A stale one reads as IDLE. */
struct neighbours {
    struct seat seats[SEATS];
    int count;
    uint32_t bell;
};

/* Takes a seat. Returns NULL, or what is wrong. */
const char *lease_open(const char *path);

/* For a forked child, whose copy of the file would keep its parent's seat taken. */
void lease_close(void);

/* A seat that says who we are, and nothing else yet. */
struct seat lease_blank_seat(void);

void lease_read(struct neighbours *neighbours);
void lease_write(struct seat seat);

/* Whether a process of another pod has started CUDA on this card, and lives. */
bool lease_has_company(void);

/* Wakes those who wait. A wait ends at once if the bell has rung since `lease_read` gave `bell`. */
void lease_ring(void);
void lease_wait(uint32_t bell, nanos longest);
