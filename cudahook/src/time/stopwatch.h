/* Times one launch on the card's own clock, with an event before it and one after.
 *
 * Only the launching thread ever records an event, and only in a stream that is not capturing. Other
 * threads touch nothing but the events, so the program may destroy or capture its streams as it likes.
 */
#pragma once

#include "base/clock.h"
#include "intercept/driver.h"

struct stopwatch {
    CUcontext context; /* of the events, which are kept for the next launch; NULL if there are none */
    CUevent start;
    CUevent stop;
};

CUresult stopwatch_start(struct stopwatch *watch, CUcontext context, CUstream stream);
CUresult stopwatch_stop(struct stopwatch *watch, CUstream stream);

bool stopwatch_has_started(const struct stopwatch *watch);

/* Gives the time from the start to the stop, or returns CUDA_ERROR_NOT_READY. */
CUresult stopwatch_read(const struct stopwatch *watch, nanos *length);

/* Gives the time from the stop of an earlier one to the start of this one. Both have been read. */
CUresult stopwatch_read_gap(const struct stopwatch *earlier, const struct stopwatch *watch, nanos *length);

/* The same from stop to stop, which is negative if `other` stopped later. */
CUresult stopwatch_read_between_stops(const struct stopwatch *other, const struct stopwatch *watch,
                                      nanos *length);

void stopwatch_discard(struct stopwatch *watch);
