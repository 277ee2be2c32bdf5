#include "time/meter.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/state.h"
#include "pod/grant.h"
#include "pod/ledger.h"
#include "time/accounts.h"
#include "time/rivals.h"
#include "time/timeline.h"

/* Nothing is queued behind a kernel whose length is not known. Until it ends, it is taken to last this long.
 */
#define UNKNOWN (4 * MILLISECOND)

/* A stream that does not move may be waiting for something that the program has yet to launch or signal,
 * so its queue may grow. It doubles quickly behind a stream wait, and grows slowly behind a kernel that
 * may only be long, or behind work that was never seen. */
#define WAIT_PATIENCE (25 * MILLISECOND)
#define KERNEL_PATIENCE (250 * MILLISECOND)
#define UNSEEN_PATIENCE SECOND
#define SLOW_GROWTH 60 /* times that, after which it is taken to be a wait */
#define MOST_DOUBLINGS 24

#define SHORTEST_NAP (20 * MICROSECOND)
#define LONGEST_NAP MILLISECOND
#define KEEP_IDLE_QUEUE SECOND

/* From this code to the last of its hundred, a kernel has faulted or the context is gone. */
#define FIRST_FATAL_ERROR 700
#define DRIVER_SHUT_DOWN 4

struct queue {
    struct queue *next;
    CUcontext context;
    CUstream stream;
    const void *thread;           /* for a per-thread default stream */
    struct span *first, *last;    /* those that have not ended */
    struct span *ended;           /* the one before them */
    nanos weight;                 /* of those spans */
    nanos unknown;                /* how many of them have no estimate */
    nanos untimed, untimed_since; /* what has been launched after them */
    nanos moved_at;               /* when the first of them could start */
    double card_clock;            /* rivals_card_clock at that time */
    double polled_clock;          /* and when we last asked whether it had started */
};

PER_PROCESS struct load load;

static PER_PROCESS struct {
    struct queue *queues;
    struct span *spare;
    bool lost_track, said_trouble;
    nanos uncounted;
    nanos charged_before; /* the present stretch of work */
} meter;

/* The hook never drops a limit in silence: this says once, on stderr and in the ledger, that a step failed.
 */
static void trouble_measuring(const char *step, CUresult result) {
    bool runs_no_more = result / 100 == FIRST_FATAL_ERROR / 100 || (int)result == DRIVER_SHUT_DOWN;
    if (runs_no_more || meter.said_trouble)
        return;
    meter.said_trouble = true;
    ledger_pages->untimed = 1;
    log_line(
        "cannot measure this process's time on the card (%s failed with CUDA error %d), so gpu_limit and "
        "gpu_request may not hold; the memory cap still does",
        step, (int)result);
}

static void correct(nanos difference, nanos now) {
    load.charged += difference;
    accounts_correct(difference, now);
}

/* The ledger's count only grows, so it gets work that has run and never an estimate of what is queued.
 * A reading can still be below zero, by noise or for a wait, and that is taken off the next ones. */
static void count_done(nanos length) {
    meter.uncounted += length;
    if (meter.uncounted > 0 && time_share.limit < WHOLE_CARD)
        ledger_pages->busy += (uint64_t)meter.uncounted;
    meter.uncounted = MIN(meter.uncounted, 0);
}

static void recycle(struct span *span) {
    if (span) {
        timeline_release(&span->watch);
        span->next = meter.spare;
        meter.spare = span;
    }
}

static void note_move(struct queue *queue, nanos now) {
    queue->moved_at = now;
    queue->card_clock = rivals_card_clock(now);
}

/* Returns the card time that the process has been offered since the queue last moved. */
static nanos offered(const struct queue *queue, nanos now) {
    return (nanos)MAX(rivals_card_clock(now) - queue->card_clock, 0);
}

static void remove_first(struct queue *queue) {
    struct span *span = queue->first;
    load.running -= span->overrun;
    load.unfinished -= span->overrun + span->estimate;
    queue->weight -= span->weight;
    queue->unknown -= !span->estimate;
    queue->first = span->next;
    recycle(queue->ended);
    queue->ended = span;
}

/* A kernel is charged while it runs, since its process may be gone before the end can be read. */
static void charge_overrun(struct span *span, nanos now) {
    if (!span->seen_running && stopwatch_has_started(&span->watch)) {
        span->seen_running = now;
        span->card_clock = rivals_card_clock(now);
        meter.lost_track = false;
    }
    nanos more = (nanos)(rivals_card_clock(now) - span->card_clock) - span->estimate - span->overrun;
    if (span->seen_running && more > 0) {
        span->overrun += more;
        load.running += more;
        load.unfinished += more;
        correct(more, now);
        count_done(more);
    }
}

static void settle(struct queue *queue, nanos now) {
    nanos elapsed, passed = now - queue->moved_at;
    double speed = passed > MICROSECOND ? (double)offered(queue, now) / (double)passed : rivals.speed;
    for (struct span *span; (span = queue->first) && !span->launching;) {
        CUresult result = span->result ?: stopwatch_read(&span->watch, &elapsed);
        if (result == CUDA_ERROR_NOT_READY)
            return;
        if (result == CUDA_SUCCESS) {
            struct charge charge = span_read(span, queue->ended, elapsed, CLAMP(speed, 1. / SEATS, 1), now);
            correct(charge.length - span->estimate - span->untimed - span->overrun, now);
            count_done(charge.length - span->overrun);
            if (charge.waited)
                accounts_note_wait(charge.length, now);
            meter.lost_track = false;
        } else if (!span->result) {
            trouble_measuring("reading an event", result);
        }
        remove_first(queue);
        note_move(queue, now);
    }
    /* No event follows the last launches, so they end when their estimate says so. */
    if (!queue->first && offered(queue, now) >= queue->untimed) {
        count_done(queue->untimed);
        queue->untimed = 0;
    }
}

/* Returns how many times over the queue has outlasted our patience. */
static nanos strikes(const struct queue *queue, nanos now) {
    const struct span *span = queue->first;
    if (!span)
        return 0;
    if (span->seen_running)
        return (nanos)(rivals_card_clock(now) - span->card_clock) / (KERNEL_PATIENCE + 4 * span->estimate);
    nanos patience = meter.lost_track  ? UNSEEN_PATIENCE
                     : span->launching ? KERNEL_PATIENCE
                                       : WAIT_PATIENCE + 4 * span->untimed;
    return offered(queue, now) / patience;
}

static bool is_behind_a_wait(const struct queue *queue, nanos now) {
    return strikes(queue, now) && !queue->first->seen_running && !queue->first->launching &&
           !meter.lost_track;
}

/* Only an estimate says how far the card has come with the first span. */
static nanos remaining(const struct queue *queue, nanos now) {
    nanos front = queue->first ? queue->first->estimate + queue->first->untimed : queue->untimed;
    return queue->weight + queue->untimed - MIN(offered(queue, now), front);
}

/* Tells whether the stream should have come to its first span by now, but is blocked by a wait or a copy. */
static bool is_blocked(const struct queue *queue) {
    const struct span *span = queue->first;
    return span && !span->seen_running && !span->launching && !meter.lost_track &&
           (nanos)(queue->polled_clock - queue->card_clock) > 2 * span->untimed + SLICE + SLICE / 4;
}

static bool is_overdue(const struct span *span, nanos now) {
    return span->seen_running &&
           rivals_card_clock(now) - span->card_clock > (double)(span->least + span->least / 8);
}

static void add_up(nanos now) {
    bool was_busy = load.busy;
    load.queued = load.busy = load.overdue = false;
    load.remaining = 0;
    for (const struct queue *queue = meter.queues; queue; queue = queue->next) {
        load.queued |= queue->first != NULL;
        load.overdue |= queue->first && is_overdue(queue->first, now);
        if ((queue->first || queue->untimed) && !is_blocked(queue)) {
            load.busy = true;
            load.remaining += remaining(queue, now);
        }
    }
    if (was_busy && !load.busy) {
        load.idle_since = now;
        load.burst = load.charged - meter.charged_before;
    } else if (load.busy && !was_busy) {
        load.pause = now - load.idle_since;
    }
    if (!load.busy)
        meter.charged_before = load.charged;
}

/* Frees the queues that have been empty since `time`. */
static void drop_queues(nanos time) {
    for (struct queue **link = &meter.queues, *queue; (queue = *link);) {
        if (queue->first || queue->moved_at > time) {
            link = &queue->next;
            continue;
        }
        *link = queue->next;
        recycle(queue->ended);
        free(queue);
    }
}

void meter_poll(nanos now) {
    for (struct queue *queue = meter.queues; queue; queue = queue->next) {
        settle(queue, now);
        if (queue->first && !queue->first->launching) {
            charge_overrun(queue->first, now);
            queue->polled_clock = rivals_card_clock(now);
        }
    }
    drop_queues(now - KEEP_IDLE_QUEUE);
    add_up(now);
}

struct queue *meter_queue(CUcontext context, CUstream stream, nanos now) {
    const void *thread = stream == CU_STREAM_PER_THREAD ? (const void *)pthread_self() : NULL;
    struct queue *queue = meter.queues;
    while (queue && (queue->stream != stream || queue->context != context || queue->thread != thread))
        queue = queue->next;
    if (!queue && (queue = malloc(sizeof *queue))) {
        *queue = (struct queue){.next = meter.queues, .context = context, .stream = stream, .thread = thread};
        note_move(queue, now);
        meter.queues = queue;
    }
    if (!queue)
        trouble_measuring("allocating host memory", CUDA_ERROR_OUT_OF_MEMORY);
    return queue;
}

static nanos excess(const struct queue *queue, nanos window, nanos now) {
    nanos count = strikes(queue, now), more = count;
    if (is_behind_a_wait(queue, now))
        more = (nanos)1 << MIN(count, MOST_DOUBLINGS);
    else if (meter.lost_track && count)
        more = count > SLOW_GROWTH ? (nanos)1 << MIN(count - SLOW_GROWTH, MOST_DOUBLINGS)
                                   : 64 - __builtin_clzll((uint64_t)count);
    return queue->unknown > more ? 0 : remaining(queue, now) - window - more * UNKNOWN;
}

/* The wait lasts until a quarter of the window is free, and an unknown kernel is looked at ever less often.
 */
nanos meter_wait(struct queue *queue, nanos window, nanos now) {
    if (excess(queue, window, now) < 0)
        return 0;
    settle(queue, now);
    add_up(now);
    nanos over = excess(queue, window, now);
    if (over < 0)
        return 0;
    nanos known = remaining(queue, now) - queue->unknown * UNKNOWN;
    return CLAMP(queue->unknown ? MAX(known / 2, (now - queue->moved_at) / 4) : over + window / 4,
                 SHORTEST_NAP, LONGEST_NAP);
}

static struct span *append_span(struct queue *queue, kernel_id kernel, nanos estimate, nanos now) {
    struct span *span = meter.spare ?: calloc(1, sizeof *span);
    if (!span) {
        trouble_measuring("allocating host memory", CUDA_ERROR_OUT_OF_MEMORY);
        return NULL;
    }
    meter.spare = span->next;
    const struct cost *cost = cost_of(kernel);
    bool alone = true;
    for (const struct queue *each = meter.queues; each; each = each->next)
        alone = alone && !each->first;
    *span = (struct span){.watch = span->watch,
                          .kernel = kernel,
                          .estimate = estimate,
                          .least = cost->readings > 1 ? cost->least : SLICE,
                          .untimed = queue->untimed,
                          .weight = queue->untimed + (estimate ? MAX(estimate, MICROSECOND) : UNKNOWN),
                          .submitted = queue->untimed ? queue->untimed_since : now,
                          .first = alone,
                          .chained = queue->first && !queue->last->result,
                          .launching = true};
    *(queue->first ? &queue->last->next : &queue->first) = span;
    queue->last = span;
    queue->weight += span->weight;
    queue->unknown += !estimate;
    load.unfinished += estimate;
    queue->untimed = 0;
    return span;
}

struct span *meter_add(struct queue *queue, kernel_id kernel, nanos now) {
    nanos estimate = cost_estimate(kernel);
    bool timed = cost_wants_reading(cost_of(kernel));
    if (timed || !queue->first)
        settle(queue, now);
    add_up(now);
    if (!queue->first && !queue->untimed)
        note_move(queue, now);
    load.launched_at = now;
    load.charged += estimate;
    accounts_charge(estimate, now);
    struct span *span = timed ? append_span(queue, kernel, estimate, now) : NULL;
    if (!span) {
        queue->untimed_since = queue->untimed ? queue->untimed_since : now;
        queue->untimed += estimate;
    }
    add_up(now);
    return span;
}

void meter_launched(struct span *span, bool succeeded) {
    span->launching = false;
    if (!succeeded) {
        correct(-span->estimate, span->called);
        span->result = CUDA_ERROR_INVALID_VALUE;
    } else if (span->result) {
        trouble_measuring("recording an event", span->result);
    }
}

void meter_lose_track(void) {
    meter.lost_track = true;
}

void meter_forget(nanos now) {
    meter_poll(now);
    for (struct queue *queue = meter.queues; queue; queue = queue->next) {
        while (queue->first && !queue->first->launching)
            remove_first(queue);
        recycle(queue->ended);
        queue->ended = NULL;
    }
    drop_queues(INT64_MAX);
    for (struct span *span; (span = meter.spare); free(span)) {
        meter.spare = span->next;
        stopwatch_discard(&span->watch);
    }
    add_up(now);
}
