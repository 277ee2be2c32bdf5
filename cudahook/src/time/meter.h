/* Follows the work that this process has queued in each stream, and charges the pod's accounts for it.
 *
 * A launch is charged what its kernel took before, and the charge is corrected when the card has run it.
 * A launch returns at once, so the meter also keeps a program from queueing far ahead of the card.
 * Callers hold the pacer's lock.
 */
#pragma once

#include "time/spans.h"

/* One stream's queue. It lasts until the next call of meter_poll or meter_forget. */
struct queue;

struct load {
    bool queued;      /* some work has not ended */
    bool busy;        /* and some of that is not blocked by a stream wait or a copy */
    nanos remaining;  /* the card time that it will still take */
    nanos running;    /* what kernels that have not ended have been charged beyond their estimates */
    nanos unfinished; /* that, and the estimates of all the timed launches that have not ended */
    bool overdue;     /* a kernel is taking well over the least that it has taken */
    nanos launched_at;
    nanos synced_at; /* when the program last finished waiting for the card */
    nanos charged;   /* all that this process has been charged */
    nanos idle_since;
    nanos burst, pause; /* the last stretch of work that has ended, and the idle time that followed it */
};

extern __attribute__((visibility("hidden"))) struct load load;

/* Returns NULL if the host is out of memory. */
struct queue *meter_queue(CUcontext context, CUstream stream, nanos now);

/* Returns 0 if less than `window` of work is queued, or else how long to wait before asking again. */
nanos meter_wait(struct queue *queue, nanos window, nanos now);

/* Charges a launch. If it is to be timed, this returns its span, and meter_launched must follow. */
struct span *meter_add(struct queue *queue, kernel_id kernel, nanos now);
void meter_launched(struct span *span, bool succeeded);

/* Corrects the charges for what has ended, and brings `load` up to date. */
void meter_poll(nanos now);

/* Notes that launches have gone by unseen, so that the streams may hold any amount of work. */
void meter_lose_track(void);

/* Lets go of the driver's events. Work that has not ended keeps the charge that it has. */
void meter_forget(nanos now);
