#include "time/meter.h"

#include "base/state.h"
#include "base/threads.h"
#include "time/gate.h"
#include "time/pace.h"
#include "time/stopwatch.h"

#define SPANS 64

/* Enough queued work to bridge a late wake-up, and little enough to hand the card over soon. */
#define WINDOW (4 * MILLISECOND)
#define BORROWED_WINDOW (500 * MICROSECOND)

/* A kernel may be waiting for a later launch, or for the host. After this long beyond four times its
 * estimate it is overdue, and no longer holds back other work or other pods. */
#define PATIENCE (250 * MILLISECOND)

#define SHORTEST_NAP (20 * MICROSECOND)
#define LONGEST_NAP MILLISECOND

struct span {
    struct stopwatch watch;
    kernel_id kernel;
    CUstream stream;
    nanos submitted; /* no part of it began earlier */
    nanos untimed;   /* the estimate of what passed the gate just before it */
    nanos estimate;
    nanos seen_running;
    nanos called, returned; /* the launch, on the host */
    bool trusted;
    bool launching; /* and so in the hands of the launching thread */
    bool timed;
    bool overdue;
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    atomic_bool admitting, borrowing;
    _Atomic nanos last_begun;
    struct span spans[SPANS];
    struct span *queue[SPANS]; /* oldest first; behind the first `queued` are those free for reuse */
    int queued;
    nanos untimed, untimed_since; /* what has passed the gate since the last span began */
    nanos collected_at;
    nanos charged_until; /* the end of all charged work, had each piece run as early as it could */
    nanos front_moved;   /* the oldest work that is left did not start before this */
    nanos last_active;
} meter;

static nanos window(void) {
    return meter.borrowing ? BORROWED_WINDOW : WINDOW;
}

static nanos length_of(const struct span *span) {
    return span->untimed + span->estimate;
}

static void collect(nanos passed, nanos now) {
    if (passed && !meter.untimed)
        meter.untimed_since = meter.collected_at;
    if (passed)
        meter.last_active = now;
    meter.untimed += passed;
    meter.collected_at = now;
}

/* Streams run side by side, but a pod cannot have had more of the card than time has passed. */
static void charge(nanos submitted, nanos length, nanos now) {
    nanos began = MAX(meter.charged_until, submitted);
    length = CLAMP(now - began, 0, length);
    pace_charge(began, length, now);
    meter.charged_until = began + length;
    meter.front_moved = MAX(meter.front_moved, meter.charged_until);
    meter.last_active = now;
}

static struct span *enqueue(void) {
    struct span **place = &meter.queue[meter.queued];
    if (!*place)
        *place = &meter.spans[meter.queued];
    meter.queued++;
    return *place;
}

static void dequeue(int index) {
    struct span *span = meter.queue[index];
    meter.queued--;
    memmove(&meter.queue[index], &meter.queue[index + 1], (size_t)(meter.queued - index) * sizeof span);
    meter.queue[meter.queued] = span;
}

/* When a trusted kernel turns out far longer, so most likely were those that passed untimed. */
static nanos untimed_in_hindsight(const struct span *span, nanos length) {
    if (!span->trusted || length < 2 * span->estimate)
        return span->untimed;
    return span->untimed * MIN(length / span->estimate, SECOND);
}

static nanos start_of(const struct span *span) {
    return MAX(meter.front_moved, span->submitted);
}

/* True if the span has ended, and is charged. */
static bool settle(struct span *span, nanos now) {
    nanos length;
    enum reading reading = span->timed ? stopwatch_read(&span->watch, &length) : LOST;
    if (reading == FINISHED) {
        cost_learn(span->kernel, length, span->returned - span->called);
        charge(span->submitted, untimed_in_hindsight(span, length) + length, now);
    } else if (reading == LOST) {
        charge(span->submitted, length_of(span), now);
    }
    return reading != RUNNING;
}

/* Settles spans from the front. Returns the first that is still worth waiting for, if any. */
static struct span *reap(nanos now) {
    for (int index = 0; index < meter.queued;) {
        struct span *span = meter.queue[index];
        if (!span->launching && settle(span, now)) {
            meter.front_moved = MAX(meter.front_moved, span->seen_running);
            dequeue(index);
            continue;
        }
        span->seen_running = now;
        if (!span->overdue && now - start_of(span) < PATIENCE + 4 * length_of(span))
            return span;
        span->overdue = true;
        index++;
    }
    return NULL;
}

/* No event follows the last launches that passed the gate: they end when their estimate says so. */
static nanos untimed_end(void) {
    return MAX(meter.front_moved, meter.untimed_since) + meter.untimed;
}

static void charge_untimed(nanos now) {
    if (meter.untimed)
        charge(meter.untimed_since, meter.untimed, now);
    meter.untimed = 0;
}

static nanos queued_work(void) {
    nanos sum = meter.untimed;
    for (int index = 0; index < meter.queued; index++)
        sum += meter.queue[index]->overdue ? 0 : length_of(meter.queue[index]);
    return sum;
}

/* Behind an overdue kernel no estimate is worth anything, so launches go one at a time. */
static bool is_held_up(CUstream stream) {
    for (int index = 0; index < meter.queued; index++)
        if (meter.queue[index]->overdue && meter.queue[index]->stream == stream)
            return true;
    return false;
}

static void shut(nanos now) {
    meter.admitting = false;
    collect(gate_shut(), now);
}

/* Only a trusted estimate is taken to say how far the card has come. */
static nanos remaining_work(const struct span *front, nanos now) {
    if (!front)
        return CLAMP(untimed_end() - now, 0, meter.untimed);
    return queued_work() - (front->trusted ? CLAMP(now - start_of(front), 0, length_of(front)) : 0);
}

static bool has_room(nanos now) {
    const struct span *front = reap(now);
    nanos remaining = remaining_work(front, now);
    if (!pace_allows(now, queued_work(), remaining))
        shut(now);
    return meter.admitting && (!front || (remaining < window() && meter.queued < SPANS));
}

static struct span *open_span(kernel_id kernel, CUstream stream, nanos now) {
    struct cost cost = is_held_up(stream) ? (struct cost){0} : cost_of(kernel);
    struct span *span = enqueue();
    *span = (struct span){.watch = span->watch,
                          .kernel = kernel,
                          .stream = stream,
                          .submitted = meter.untimed ? meter.untimed_since : now,
                          .untimed = meter.untimed,
                          .estimate = cost.length ?: WINDOW,
                          .trusted = cost.trust == STEADY,
                          .called = now,
                          .launching = true};
    meter.untimed = 0;
    return span;
}

bool meter_begin(kernel_id kernel, CUstream stream, struct span **span) {
    if (!meter.admitting)
        return false;
    pthread_mutex_lock(&meter.lock);
    nanos now = clock_now();
    collect(gate_shut(), now);
    bool admitted = has_room(now);
    /* With every span overdue the stream is waiting for the program, which must be let go on. */
    *span = admitted && meter.queued < SPANS ? open_span(kernel, stream, now) : NULL;
    if (admitted)
        meter.last_begun = meter.last_active = now;
    pthread_mutex_unlock(&meter.lock);
    if (*span)
        (*span)->timed = stopwatch_start(&(*span)->watch, stream);
    return admitted;
}

void meter_end(struct span *span, bool launched) {
    if (!span)
        return;
    span->timed = span->timed && launched && stopwatch_stop(&span->watch, span->stream);
    pthread_mutex_lock(&meter.lock);
    span->returned = clock_now();
    span->launching = false;
    if (!launched)
        span->estimate = 0;
    if (meter.admitting && length_of(span) < window())
        meter.untimed += gate_open(window() / 4);
    pthread_mutex_unlock(&meter.lock);
}

void meter_admit(bool admitting) {
    pthread_mutex_lock(&meter.lock);
    nanos now = clock_now();
    shut(now);
    meter.admitting = admitting;
    meter.last_active = now;
    pthread_mutex_unlock(&meter.lock);
}

void meter_borrow(bool borrowing) {
    meter.borrowing = borrowing;
}

/* Sleep until the work should end; the later it is after that, the less a late look matters. */
static nanos nap_until(nanos end, nanos now) {
    return CLAMP(end > now ? end - now : (now - end) / 8, SHORTEST_NAP, LONGEST_NAP);
}

struct load meter_poll(nanos now) {
    pthread_mutex_lock(&meter.lock);
    collect(gate_collect(), now);
    const struct span *front = reap(now);
    if (!front && now >= untimed_end())
        charge_untimed(now);
    struct load load = {
        .admitting = meter.admitting,
        .busy = front || meter.untimed,
        .last_active = meter.last_active,
        .look_again = nap_until(front ? start_of(front) + length_of(front) : untimed_end(), now),
    };
    if (front && meter.admitting)
        load.room_after = CLAMP(remaining_work(front, now) - window() * 3 / 4, SHORTEST_NAP, load.look_again);
    pthread_mutex_unlock(&meter.lock);
    return load;
}

bool meter_has_admitted_since(nanos time) {
    return meter.admitting && meter.last_begun > time;
}

static void forget(void) {
    nanos now = clock_now();
    collect(gate_shut(), now);
    for (int index = 0; index < meter.queued;) {
        struct span *span = meter.queue[index];
        if (span->launching) {
            index++;
            continue;
        }
        if (!settle(span, now)) {
            nanos length = MAX(length_of(span), span->overdue ? 0 : now - start_of(span));
            charge(span->submitted, length, MAX(now, start_of(span) + length));
        }
        dequeue(index);
    }
    charge_untimed(now);
    for (int index = meter.queued; index < SPANS && meter.queue[index]; index++)
        stopwatch_discard(&meter.queue[index]->watch);
}

void meter_forget(void) {
    pthread_mutex_lock(&meter.lock);
    forget();
    pthread_mutex_unlock(&meter.lock);
}

void meter_forget_at_exit(void) {
    if (!lock_unless_stuck(&meter.lock))
        return;
    meter.admitting = false;
    forget();
    pthread_mutex_unlock(&meter.lock);
}
