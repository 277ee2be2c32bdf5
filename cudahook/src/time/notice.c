#include "time/notice.h"

#include <stdlib.h>

#include "base/state.h"
#include "pod/grant.h"
#include "pod/limits.h"
#include "time/accounts.h"
#include "time/meter.h"
#include "time/rivals.h"

#define LONGEST_CLAIMED_PAUSE (3 * MILLISECOND)
#define SHORTEST_USEFUL_PAUSE (500 * MICROSECOND)
#define PRECISION (500 * MICROSECOND)

/* A program may wait for the card for one part in this many of its time before it claims the card. */
#define HARMLESS_WAITING 25

static PER_PROCESS struct {
    struct seat seat; /* as last written */
    bool backlogged;
    nanos looked_at, held_until;
    nanos longest_burst, longest_until;
    nanos charged, counted_at; /* where the present count of bursts began */
} notice;

static struct seat seat_of(const struct activity *activity) {
    struct seat seat = notice.seat;
    seat.pod = limits.pod;
    seat.request = (uint16_t)time_share.request;
    seat.limit = (uint16_t)time_share.limit;
    seat.active_at = activity->active_at;
    seat.flags = activity->syncs_often ? SYNCS_OFTEN : 0;
    return seat;
}

void notice_read(const struct activity *activity, nanos now) {
    struct seat ours = seat_of(activity);
    rivals_look(&ours, now);
}

/* A program that launches more slowly than the card works catches up in its next slice, and so loses nothing
 * to its neighbours unless it waits for the card. One that has work there and has stopped launching is taken
 * to wait, since it can do so in calls that the hook does not see. */
static bool is_held_up(const struct activity *activity, nanos now) {
    if (load.busy && now - load.launched_at > PRECISION) {
        nanos waited = now - MAX(notice.looked_at, load.launched_at);
        notice.held_until =
            MIN(MAX(notice.held_until, now - PERIOD) + waited * HARMLESS_WAITING, now + PERIOD);
    }
    notice.looked_at = now;
    return activity->syncs_often || notice.backlogged || now < notice.held_until;
}

/* A program that pauses only briefly between bursts would lose its share if the neighbours filled every
 * pause with a whole slice. One that is mostly idle leaves its pauses to them. */
static bool wants_card(nanos now) {
    nanos brief = MIN(2 * load.burst + PRECISION / 2, LONGEST_CLAIMED_PAUSE);
    return load.busy || (load.pause < brief && now - load.idle_since < brief);
}

/* The end of a backlog is a forecast, so that it stays right if this process loses the CPU.
 * Beside a process that has a backlog, one without gets no more than one burst in for each slice. Its bursts
 * may be longer then than while that process rests, so the longest of the recent ones counts. */
static void describe_work(struct seat *seat, nanos now) {
    bool backlogged = load.busy && (notice.backlogged || load.remaining + load.running >= SLICE);
    if (backlogged) {
        seat->backlog_since = notice.backlogged ? seat->backlog_since : now;
        seat->backlog_until = now + MAX((nanos)((double)load.remaining / rivals.speed), SLICE);
    } else if (notice.backlogged) {
        seat->backlog_until = MIN(seat->backlog_until, now);
    }
    if (load.burst >= notice.longest_burst || now > notice.longest_until) {
        notice.longest_burst = MAX(load.burst, 0);
        notice.longest_until = now + PERIOD;
    }
    bool restart = backlogged || notice.backlogged;
    if (restart || now - notice.counted_at >= HEARTBEAT) {
        nanos part = restart ? 0 : (load.charged - notice.charged) * WHOLE_CARD / (now - notice.counted_at);
        seat->bursts =
            (uint16_t)CLAMP(part, 0, WHOLE_CARD * notice.longest_burst / (notice.longest_burst + SLICE));
        notice.charged = load.charged;
        notice.counted_at = now;
    }
    notice.backlogged = backlogged;
    seat->unfinished = load.unfinished;
    seat->flags |= load.overdue ? OVERDUE : 0;
}

static void publish(struct seat seat) {
    bool steps_back =
        (notice.seat.flags & ~seat.flags & CLAIMS) || (seat.flags & ~notice.seat.flags & PAUSES);
    bool calls_siblings = (seat.flags & OVERDUE) && rivals.has_siblings;
    lease_write(seat);
    if (steps_back || calls_siblings)
        lease_ring();
    notice.seat = seat;
}

void notice_write(const struct activity *activity, nanos now) {
    struct seat seat = seat_of(activity);
    const struct seat *before = &notice.seat;
    describe_work(&seat, now);
    seat.flags |= is_held_up(activity, now) && rivals.we_may_claim && wants_card(now) &&
                          share_is_behind(now) && !activity->yielding
                      ? CLAIMS
                      : 0;
    seat.flags |= (seat.flags & CLAIMS) && !load.busy && load.pause > SHORTEST_USEFUL_PAUSE ? PAUSES : 0;
    seat.heartbeat = now;
    if (now - before->heartbeat >= (load.overdue ? PRECISION : HEARTBEAT) || seat.flags != before->flags ||
        seat.bursts != before->bursts || seat.backlog_since != before->backlog_since ||
        labs(seat.backlog_until - before->backlog_until) > PRECISION ||
        labs(seat.unfinished - before->unfinished) > PRECISION)
        publish(seat);
}

void notice_withdraw(void) {
    publish((struct seat){0});
}
