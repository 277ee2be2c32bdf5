#include "time/fair.h"

#include "base/numbers.h"
#include "pod/limits.h"

/* In virtual time: how far a holder may pass a waiter, and how far from the clock a process can be. */
#define QUANTUM (30 * MILLISECOND)
#define LONGEST_LAG (100 * MILLISECOND)
#define LONGEST_LEAD (10 * SECOND)

/* With the whole card requested, pods that request nothing still get this many thousandths in all. */
#define LEAST_SPARE 5

/* A process that has been away for longer is not expected back soon. */
#define LONGEST_PAUSE (30 * MILLISECOND)

static bool is_first_of_its_pod(const struct neighbours *others, int index) {
    for (int before = 0; before < index; before++)
        if (others->seats[before].wish >= WAITING && others->seats[before].pod == others->seats[index].pod)
            return false;
    return true;
}

static nanos over_weight(nanos held, const struct seat *ours, const struct neighbours *others) {
    nanos pods = 1, siblings = 1, requested = ours->request;
    for (int index = 0; index < others->count; index++) {
        const struct seat *seat = &others->seats[index];
        if (seat->wish >= WAITING && seat->pod == ours->pod) {
            siblings++;
        } else if (seat->wish >= WAITING && is_first_of_its_pod(others, index)) {
            pods++;
            requested += seat->request;
        }
    }
    nanos spare = MAX(WHOLE_CARD - requested, LEAST_SPARE);
    return held * WHOLE_CARD * pods * siblings / (ours->request * pods + spare);
}

void fair_advance(struct seat *ours, const struct neighbours *others, nanos held) {
    nanos clock = ours->virtual_clock;
    for (int index = 0; index < others->count; index++)
        clock = MAX(clock, others->seats[index].virtual_clock);
    nanos time = ours->virtual_time + over_weight(held, ours, others);
    ours->virtual_time = CLAMP(time, clock - LONGEST_LAG, clock + LONGEST_LEAD);

    nanos lowest = ours->virtual_time;
    for (int index = 0; index < others->count; index++)
        if (others->seats[index].wish >= WAITING)
            lowest = MIN(lowest, others->seats[index].virtual_time);
    ours->virtual_clock = held ? MAX(clock, lowest) : clock;
}

bool fair_anyone(const struct neighbours *others, enum wish wish) {
    for (int index = 0; index < others->count; index++)
        if (others->seats[index].wish == wish)
            return true;
    return false;
}

static bool has_waiter_before(const struct neighbours *others, nanos virtual_time, int tie_index) {
    for (int index = 0; index < others->count; index++) {
        const struct seat *seat = &others->seats[index];
        if (seat->wish == WAITING && (seat->virtual_time < virtual_time ||
                                      (seat->virtual_time == virtual_time && seat->index < tie_index)))
            return true;
    }
    return false;
}

bool fair_is_our_turn(const struct seat *ours, const struct neighbours *others) {
    return !fair_anyone(others, HOLDING) && !has_waiter_before(others, ours->virtual_time, ours->index);
}

/* There is a second holder if we were taken for dead, as after a SIGSTOP. */
bool fair_must_yield(const struct seat *ours, const struct neighbours *others) {
    return fair_anyone(others, HOLDING) || has_waiter_before(others, ours->virtual_time - QUANTUM, 0);
}

bool fair_is_borrowing(const struct seat *ours, const struct neighbours *others, nanos now) {
    for (int index = 0; index < others->count; index++) {
        const struct seat *seat = &others->seats[index];
        if (seat->wish != RESTING && seat->heartbeat <= now && now - seat->heartbeat < LONGEST_PAUSE &&
            seat->virtual_time < ours->virtual_time - QUANTUM)
            return true;
    }
    return false;
}

nanos fair_cost_of_yielding(const struct seat *ours, const struct neighbours *others) {
    nanos longest = 0;
    for (int index = 0; index < others->count; index++) {
        const struct seat *seat = &others->seats[index];
        if (seat->wish == WAITING && seat->virtual_time > ours->virtual_time)
            longest = MAX(longest, seat->next_launch);
    }
    return longest;
}
