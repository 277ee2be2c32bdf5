/* When this process's work had the card, on the card's own clock.
 *
 * Kernels of different streams can run side by side, and the time that they share is charged once.
 * Callers hold the pacer's lock.
 */
#pragma once

#include "time/stopwatch.h"

/* Notes `length` of work that ended with the stopwatch, and began no more than `reach` before that.
 * Returns how much of it lay in time that no other work has taken. */
nanos timeline_take(const struct stopwatch *watch, nanos length, nanos reach);

/* Comes before a stopwatch that has been noted is used again or discarded. */
void timeline_release(const struct stopwatch *watch);
