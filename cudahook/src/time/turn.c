/* A thread that must wait drives the turn itself. A thread of our own, the watcher, drives it while the
 * program launches freely or does something else, so that an idle holder gives the card up. */
#include "time/turn.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "base/log.h"
#include "base/state.h"
#include "base/threads.h"
#include "pod/ledger.h"
#include "time/fair.h"
#include "time/gate.h"
#include "time/pace.h"

#define TICK MILLISECOND
#define CLOSE_LOOK (50 * MICROSECOND)
#define COMPANY_CHECK (100 * MILLISECOND)

/* How long an idle holder keeps the card: see `grace`. */
#define CONTENDED_GRACE (400 * MICROSECOND)
#define GRACE (20 * MILLISECOND)

static PER_PROCESS struct {
    pthread_mutex_t lock;
    pthread_cond_t begun;
    bool started, exiting;
    struct seat seat;
    struct neighbours others;
    int wanting;         /* threads in turn_enter */
    nanos stepped_at;    /* when `step` last ran */
    nanos waiting_since; /* 0 unless we want the card and do not hold it */
    nanos holding_since;
    nanos idle_since; /* 0 unless the last turn ended for lack of work */
    bool pauses_are_long;
    nanos company_checked_at;
} turn;

struct pause {
    nanos length;
    bool until_bell;
};

static void publish(enum wish wish, nanos now) {
    bool changed = wish != turn.seat.wish;
    if (!changed && (wish < WAITING || now - turn.seat.heartbeat < HEARTBEAT))
        return;
    bool stepped_back = changed && (turn.seat.wish == HOLDING || wish < WAITING);
    turn.seat.wish = (uint16_t)wish;
    turn.seat.heartbeat = now;
    lease_write(turn.seat);
    if (stepped_back)
        lease_ring();
}

static bool needs_no_pacing(nanos now) {
    turn.company_checked_at = now;
    return !pace_is_limited() && !lease_has_company();
}

/* With others waiting, only from a synchronisation to the launch that follows it, and not even that if
 * it was in vain last time. But a busy program that is owed time should not lose the card to a long
 * kernel at each short pause. */
static nanos grace(struct load load) {
    if (!fair_anyone(&turn.others, WAITING))
        return GRACE;
    nanos at_stake =
        MIN(fair_cost_of_yielding(&turn.seat, &turn.others), load.last_active - turn.holding_since);
    if (at_stake > 2 * TICK)
        return MIN(at_stake / 4, GRACE);
    return turn.pauses_are_long ? 0 : CONTENDED_GRACE;
}

static bool should_stop(struct load load, nanos now) {
    if (!load.busy && !turn.wanting && now - load.last_active >= grace(load)) {
        turn.idle_since = load.last_active;
        return true;
    }
    return fair_must_yield(&turn.seat, &turn.others) ||
           (now - turn.company_checked_at > COMPANY_CHECK && needs_no_pacing(now));
}

/* A young turn may be one short kernel. The longer it has lasted, the less a late look matters. */
static nanos closeness(nanos now) {
    return CLAMP((now - turn.holding_since) / 4, CLOSE_LOOK, TICK);
}

/* While launches are being timed they keep the meter up to date, and the watcher stays off its lock. */
static struct load current_load(nanos now) {
    if (!turn.wanting && meter_has_admitted_since(now - CLOSE_LOOK))
        return (struct load){.admitting = true, .busy = true, .look_again = closeness(now)};
    return meter_poll(now);
}

/* False once the turn is over and its work has left the card. */
static bool keep_holding(nanos now, struct pause *pause) {
    struct load load = current_load(now);
    if (load.admitting && should_stop(load, now)) {
        meter_admit(false);
        load = meter_poll(now);
    }
    if (turn.wanting && load.admitting)
        pause->length = load.room_after;
    else if (load.busy || load.admitting)
        pause->length = load.busy ? load.look_again : 2 * CLOSE_LOOK;
    return load.admitting || load.busy;
}

/* Say that we hold it, then look again: of two who do so at once, at least one sees the other. */
static bool take_lease(nanos now) {
    if (!fair_is_our_turn(&turn.seat, &turn.others))
        return false;
    publish(HOLDING, now);
    lease_read(&turn.others);
    return !fair_anyone(&turn.others, HOLDING);
}

static struct pause seek(nanos now) {
    nanos debt = pace_debt(now);
    turn.waiting_since = turn.waiting_since ?: now;
    if (turn.idle_since)
        turn.pauses_are_long = now - turn.idle_since > CONTENDED_GRACE;
    turn.idle_since = 0;
    if (debt > 0) {
        publish(RESTING, now);
        return (struct pause){.length = MIN(debt, STALE_AFTER)};
    }
    if (needs_no_pacing(now)) {
        publish(IDLE, now);
        gate.unpaced = true;
    } else if (take_lease(now)) {
        pace_forgive(now - turn.waiting_since, now);
        turn.holding_since = now;
        meter_admit(true);
    } else {
        publish(WAITING, now);
        return (struct pause){.length = HEARTBEAT, .until_bell = true};
    }
    turn.waiting_since = 0;
    pthread_cond_signal(&turn.begun);
    return (struct pause){0};
}

static struct pause step(void) {
    lease_read(&turn.others);
    nanos now = clock_now();
    /* Any longer, and the process was stopped: it neither held the card nor waited for it. */
    nanos passed = CLAMP(now - turn.stepped_at, 1, 2 * STALE_AFTER);
    bool holding = turn.seat.wish == HOLDING;
    turn.stepped_at = now;
    fair_advance(&turn.seat, &turn.others, holding ? passed : 0);
    meter_borrow(fair_is_borrowing(&turn.seat, &turn.others, now));
    if (turn.waiting_since)
        ledger_count_throttled(passed);

    struct pause pause = {0};
    if (holding && keep_holding(now, &pause)) {
        publish(HOLDING, now);
        return pause;
    }
    if (turn.wanting && !gate.unpaced)
        return seek(now);
    publish(IDLE, now);
    return pause;
}

/* Lets go of the lock, and does not take it again. */
static void pause_unlocked(struct pause pause) {
    uint32_t bell = turn.others.bell;
    pthread_mutex_unlock(&turn.lock);
    if (pause.until_bell)
        lease_wait(bell, pause.length);
    else if (pause.length)
        clock_sleep(pause.length);
}

/* A newcomer to the card rings the bell. */
static struct pause watch_for_company(void) {
    lease_read(&turn.others);
    gate.unpaced = !lease_has_company();
    return (struct pause){.length = gate.unpaced ? COMPANY_CHECK : 0, .until_bell = gate.unpaced};
}

/* The watcher looks closely only if someone waits for the card, and no thread is looking for itself. */
static struct pause watch_turn(void) {
    struct pause pause = step();
    if (turn.wanting)
        pause = (struct pause){.length = closeness(turn.stepped_at)};
    return fair_anyone(&turn.others, WAITING) ? pause : (struct pause){.length = TICK};
}

static void *watch(void *unused) {
    prctl(PR_SET_NAME, "cardshare");
    pthread_mutex_lock(&turn.lock);
    while (!turn.exiting) {
        if (gate.unpaced || turn.seat.wish == HOLDING) {
            pause_unlocked(gate.unpaced ? watch_for_company() : watch_turn());
            pthread_mutex_lock(&turn.lock);
        } else {
            pthread_cond_wait(&turn.begun, &turn.lock);
        }
    }
    pthread_mutex_unlock(&turn.lock);
    return unused;
}

/* Pays for the last work, hands the card on, and keeps the watcher out of a driver that is shutting down. */
static void at_exit(void) {
    if (!lock_unless_stuck(&turn.lock))
        return;
    turn.exiting = true;
    if (turn.started) {
        meter_forget_at_exit();
        publish(IDLE, clock_now());
    }
    pthread_mutex_unlock(&turn.lock);
}

static void start(void) {
    turn.started = true;
    turn.seat = lease_blank_seat();
    atexit(at_exit);
    int error = thread_start(watch);
    if (error)
        log_line("cannot start a thread (%s): the limits hold, but neighbours may wait longer",
                 strerror(error));
}

static struct span *wait_to_launch(kernel_id kernel, CUstream stream) {
    struct span *span = NULL;
    bool admitted = false;
    pthread_mutex_lock(&turn.lock);
    if (!turn.started)
        start();
    turn.wanting++;
    turn.seat.next_launch = cost_of(kernel).length;
    while (!admitted && !gate.unpaced) {
        pause_unlocked(step());
        admitted = meter_begin(kernel, stream, &span);
        pthread_mutex_lock(&turn.lock);
    }
    if (--turn.wanting == 0 && turn.seat.wish != HOLDING) { /* The turn ended as soon as we had launched. */
        turn.waiting_since = 0;
        publish(IDLE, clock_now());
    }
    pthread_mutex_unlock(&turn.lock);
    return span;
}

struct span *turn_enter(kernel_id kernel, CUstream stream) {
    struct span *span = NULL;
    if (meter_begin(kernel, stream, &span))
        return span;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    span = wait_to_launch(kernel, stream);
    pthread_setcancelstate(cancellation, NULL);
    return span;
}
