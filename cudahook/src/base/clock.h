/* Time, in nanoseconds of CLOCK_MONOTONIC, which all the processes of a machine share. */
#pragma once

#include <stdint.h>
#include <time.h>

typedef int64_t nanos;

#define MICROSECOND ((nanos)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

static inline nanos clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline struct timespec clock_timespec(nanos time) {
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

/* A signal may cut this short, so callers sleep in a loop around their own condition. */
static inline void clock_sleep(nanos length) {
    struct timespec time = clock_timespec(length);
    nanosleep(&time, NULL);
}
