#include "time/timeline.h"

#include "base/numbers.h"
#include "base/state.h"

/* Work is read within milliseconds of its end. What overlaps a forgotten stretch is only charged too much. */
#define STRETCHES 64

struct stretch {
    nanos start, end;
};

static PER_PROCESS struct {
    const struct stopwatch *last; /* that was noted; the driver tells only the time between two events */
    nanos last_end;
    struct stretch taken[STRETCHES]; /* in order, and apart */
    size_t count;
} timeline;

/* The timeline starts anew where the two events cannot be compared. */
static nanos end_of(const struct stopwatch *watch) {
    nanos later = 0;
    if (!timeline.last || stopwatch_read_between_stops(timeline.last, watch, &later) != CUDA_SUCCESS)
        timeline.count = 0;
    timeline.last = watch;
    return timeline.last_end += later;
}

/* Puts one stretch in the place of those from `first` up to `after`. */
static void replace(size_t first, size_t after, struct stretch stretch) {
    struct stretch *taken = timeline.taken;
    memmove(taken + first + 1, taken + after, (timeline.count - after) * sizeof *taken);
    taken[first] = stretch;
    timeline.count += first + 1 - after;
    if (timeline.count == STRETCHES)
        memmove(taken, taken + 1, --timeline.count * sizeof *taken);
}

/* The work grows backwards from its end, through the free time, and joins the stretches that it meets. */
nanos timeline_take(const struct stopwatch *watch, nanos length, nanos reach) {
    nanos end = end_of(watch), earliest = end - reach, left = length;
    struct stretch joined = {end, end};
    size_t after = timeline.count;
    while (after && timeline.taken[after - 1].start > end)
        after--;
    size_t first = after;
    for (;; first--) {
        const struct stretch *before = first ? &timeline.taken[first - 1] : NULL;
        nanos room = joined.start - MAX(earliest, before ? before->end : earliest),
              part = CLAMP(room, 0, left);
        joined.start -= part;
        left -= part;
        if (!before || before->end < joined.start)
            break;
        joined = (struct stretch){before->start, MAX(before->end, joined.end)};
    }
    replace(first, after, joined);
    return length - left;
}

void timeline_release(const struct stopwatch *watch) {
    if (timeline.last == watch)
        timeline.last = NULL;
}
