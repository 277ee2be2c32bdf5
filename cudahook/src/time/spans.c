#include "time/spans.h"

#include "base/state.h"
#include "time/rivals.h"
#include "time/timeline.h"

#define EVENT (2500)
#define SLOW_CALL (50 * MICROSECOND)

static PER_PROCESS struct {
    nanos slice_left; /* A process that gets the card is not pre-empted before this much has run. */
    bool last_call_was_slow;
} spans;

void span_start(struct span *span, CUcontext context, CUstream stream) {
    span->started = clock_now();
    span->result = stopwatch_start(&span->watch, context, stream);
    span->called = clock_now();
}

void span_stop(struct span *span, CUstream stream) {
    span->returned = clock_now();
    span->result = span->result ?: stopwatch_stop(&span->watch, stream);
    span->stopped = clock_now();
    bool slow = span->stopped - span->started > SLOW_CALL;
    span->found_idle = slow ? !span->result && stopwatch_has_started(&span->watch) : !span->chained;
}

/* An idle card stamps the first event at once, so the reading includes the host's time in the launch.
 * A slow launch was loading the kernel, or lost the CPU, and the kernel may have run during any part of
 * it. If launches are slow again and again, they are waiting for their kernels, as they do
 * under CUDA_LAUNCH_BLOCKING. */
static nanos without_host(const struct span *span, const struct cost *cost, nanos elapsed) {
    if (!span->found_idle)
        return elapsed - EVENT;
    nanos host = span->stopped - span->started;
    bool slow = host > SLOW_CALL, again = slow && cost->readings && spans.last_call_was_slow;
    spans.last_call_was_slow = slow;
    if (!slow)
        return elapsed - (span->returned - span->called);
    return again ? elapsed : CLAMP(cost->mean, MAX(elapsed - host, 0), elapsed);
}

static nanos longest_preemption(void) {
    return rivals.others * (SLICE + SLICE / 2);
}

/* Returns how long the untimed launches took, with pre-emptions, or -1 if only their estimate is known.
 * Far more than expected may be a copy or a stream wait, unless the timed launch has grown as well. */
static nanos untimed_elapsed(const struct span *span, const struct span *before, nanos own, double speed) {
    nanos gap;
    if (!span->chained || !span->untimed || !before ||
        stopwatch_read_gap(&before->watch, &span->watch, &gap) != CUDA_SUCCESS)
        return -1;
    nanos expected = (nanos)(2 * (double)span->untimed / speed) + SLOW_CALL + longest_preemption();
    bool has_grown = own > 4 * span->estimate + MILLISECOND + longest_preemption();
    if (gap < expected || has_grown)
        return MAX(gap - EVENT, 0);
    if (gap > expected + MILLISECOND)
        costs_look_closely();
    return -1;
}

/* Takes out the slices of other processes. */
static nanos our_part(nanos elapsed, double speed) {
    nanos whole = MIN(elapsed, spans.slice_left);
    spans.slice_left -= MAX(whole, 0);
    return whole + (nanos)((double)(elapsed - whole) * speed);
}

/* Most readings of a short kernel hold no pre-emption, and the few that do say nothing about it. */
static void learn(struct cost *cost, nanos length, nanos elapsed) {
    if (length == elapsed || !cost_is_short(cost) || elapsed > cost->mean + longest_preemption())
        cost_learn(cost, length);
    else if (elapsed < cost->peak + SLICE / 8)
        cost_learn(cost, elapsed);
}

struct charge span_read(const struct span *span, const struct span *before, nanos elapsed, double speed,
                        nanos now) {
    struct cost *cost = cost_of(span->kernel);
    if (span->first)
        spans.slice_left = SLICE;
    elapsed = without_host(span, cost, elapsed);
    nanos gap = untimed_elapsed(span, before, elapsed, speed);
    nanos others = gap < 0 ? span->untimed : our_part(gap, speed), own = our_part(elapsed, speed);
    struct charge charge = waits_judge(cost, own, elapsed, now);
    nanos owed = MAX(charge.length - own, 0);
    own = charge.length - owed;
    if (!charge.waited)
        learn(cost, own, elapsed);

    /* Untimed launches that were not measured ran at some time after they were submitted. */
    nanos length = others + own, taken = (gap < 0 ? span->untimed : gap) + elapsed;
    nanos reach = gap < 0 && span->untimed ? MAX(taken, elapsed + span->started - span->submitted) : taken;
    nanos alone = timeline_take(&span->watch, MAX(taken, 0), reach);
    if (alone < taken)
        length = (nanos)((double)length * (double)alone / (double)taken);
    waits_note_usual(cost->readings > 1 ? MIN(own, cost->least) : 0, now);
    return (struct charge){length + owed, charge.waited};
}
