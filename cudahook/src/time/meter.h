/* Measures the work that this process sends to the card, and keeps its queue short.
 *
 * A launch returns at once, so a program could queue seconds of work within its turn. The meter admits
 * only a few milliseconds beyond what is running, by what each kernel took before, and charges the
 * pace for each when the card has finished it.
 */
#pragma once

#include "intercept/driver.h"
#include "time/costs.h"

/* A launch that is being timed. */
struct span;

struct load {
    bool admitting;
    bool busy;
    nanos last_active;
    nanos look_again; /* after this long, for the oldest work to have ended */
    nanos room_after; /* or this long, for another launch to be admitted */
};

/* Starts or stops admitting work. The meter also stops by itself when the pod reaches its limit. */
void meter_admit(bool admitting);

/* While we borrow the card, next to nothing is queued, so that it can be given back at once. */
void meter_borrow(bool borrowing);

/* False if the launch must wait. Otherwise meter_end follows it, with `*span`, which may be NULL. */
bool meter_begin(kernel_id kernel, CUstream stream, struct span **span);
void meter_end(struct span *span, bool launched);

/* Charges what has finished, and describes the rest. */
struct load meter_poll(nanos now);

/* Whether it has timed a launch since then, and still admits. This takes no lock. */
bool meter_has_admitted_since(nanos time);

/* Charges all that is queued, by estimate if need be, and lets go of the driver's events. */
void meter_forget(void);
void meter_forget_at_exit(void);
