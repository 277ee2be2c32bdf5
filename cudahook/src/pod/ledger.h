/* The pod's ledger: how much memory each of its processes has booked, and the counters that the agent reads.
 * It is a mapped file with no lock to wait for, so a process that dies or stops delays nobody. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

#define SLOTS 1012

/* The twin of this layout is in hook/formats.py. A process has the same slot in every page, and locks it
 * in the first. Only the slots, the refusals and the peak differ from card to card. */
struct page {
    char magic[20];
    _Atomic uint32_t untimed; /* The hook could not measure card time, which the pod's status then shows. */
    _Atomic uint64_t starts;
    _Atomic uint64_t refusals;
    _Atomic uint64_t throttled; /* nanoseconds at rest; like `busy`, it never falls */
    _Atomic nanos paid_at;      /* This, `resting_until` and `share_paid_at` belong to time/accounts.h. */
    _Atomic uint64_t slots_ever_taken;
    _Atomic uint64_t slots[SLOTS]; /* only through the functions below */
    _Atomic nanos resting_until;
    _Atomic nanos share_paid_at;
    _Atomic uint64_t busy; /* nanoseconds on the card */
    _Atomic uint64_t peak;
};

/* One of these for each card follows the last page. Only the first has the pod's last two fields. */
struct tail {
    _Atomic uint64_t name;     /* of the card that has the page, in a pod that may choose its cards */
    _Atomic uint64_t ask;      /* see memory/loans.c */
    _Atomic uint64_t released; /* a running total, as is the next */
    _Atomic uint64_t found;    /* what was booked only after the driver had taken it unseen */
    _Atomic nanos launched_at; /* tells the agent that the pod is not idle */
    _Atomic nanos priced_at;   /* the limit at which the pod's debt was worked out, or 0 */
};

extern __attribute__((visibility("hidden"))) struct page *ledger_pages;
extern __attribute__((visibility("hidden"))) struct tail *ledger_tails;

/* Both return NULL, or what is wrong. Reading needs only the first; booking memory needs a slot. */
const char *ledger_open(const char *path);
const char *ledger_take_slot(const char *path);

/* For a forked child. It keeps its parent's memory on the card through the driver's device files, so it
 * keeps its parent's slot too, until it ends or runs another program. */
void ledger_after_fork(void);

/* Each card has a page of the ledger, and `card` below is its index. A pod that may choose its cards
 * gives a page to each when it first uses it. This returns the page that has the name, or else a free
 * one, which it takes if `take` is set. It returns -1 if other cards have them all. */
int ledger_page_of(uint64_t name, bool take);

/* Books memory if the pod stays within its cap. The first only looks once; the second also takes back
 * what dead processes had, and outwaits rivals that are about to withdraw. */
bool ledger_try_reserve(unsigned card, uint64_t bytes);
bool ledger_reserve(unsigned card, uint64_t bytes);

/* Books memory that the driver has taken already, within the cap or not. */
void ledger_add(unsigned card, uint64_t bytes);
void ledger_release(unsigned card, uint64_t bytes);

/* Books memory that the process has had for a while, and that the agent may have noted as missed. */
void ledger_add_found(unsigned card, uint64_t bytes);

/* Returns the memory that the agent has seen the pod use beyond its bookings. It counts against the cap. */
uint64_t ledger_missed(unsigned card);

/* Return what the pod's living processes have booked, and what this one has. */
uint64_t ledger_used(unsigned card);
uint64_t ledger_booked(unsigned card);

/* Returns all that counts against the pod's cap: what is used, and what was missed. */
uint64_t ledger_counted(unsigned card);

/* Follows a call that got memory, so that a booking that came to nothing never counts as the peak. */
void ledger_note_peak(unsigned card);
