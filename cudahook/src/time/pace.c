#include "time/pace.h"

#include <stdatomic.h>

#include "base/numbers.h"
#include "base/state.h"
#include "pod/ledger.h"
#include "pod/limits.h"

/* A turn ends once it has run up this much debt. Less would mean more turns, more a less even pace. */
#define TURN_DEBT (10 * MILLISECOND)
#define IDLE_SAVINGS (10 * MILLISECOND)
#define CATCH_UP (250 * MILLISECOND)

/* Anything further off is damage to the ledger, or a time from before the machine last started. */
#define LONGEST_DEBT (120 * SECOND)

static PER_PROCESS _Atomic nanos last_wait, last_wait_ended;

bool pace_is_limited(void) {
    return limits.limit < WHOLE_CARD;
}

static nanos price(nanos length) {
    return MIN(length, LONGEST_DEBT) * WHOLE_CARD / (nanos)limits.limit;
}

/* When work that began at `began` starts to be paid for. */
static nanos payment_starts(nanos paid_at, nanos began, nanos now) {
    nanos savings = IDLE_SAVINGS + (began - last_wait_ended < CATCH_UP ? last_wait : 0);
    return paid_at > now + LONGEST_DEBT + SECOND ? began : MAX(paid_at, began - savings);
}

void pace_charge(nanos began, nanos length, nanos now) {
    if (!pace_is_limited())
        return;
    nanos before = *ledger_paid_at(), after;
    do
        after = MIN(payment_starts(before, began, now) + price(length), now + LONGEST_DEBT);
    while (!atomic_compare_exchange_weak(ledger_paid_at(), &before, after));
}

nanos pace_debt(nanos now) {
    return pace_is_limited() ? payment_starts(*ledger_paid_at(), now, now) - now : 0;
}

bool pace_allows(nanos now, nanos queued, nanos remaining) {
    if (!pace_is_limited())
        return true;
    nanos began = now + remaining - queued;
    return payment_starts(*ledger_paid_at(), began, now) + price(queued) - (now + remaining) < TURN_DEBT;
}

void pace_forgive(nanos waited, nanos now) {
    last_wait = MIN(waited, CATCH_UP);
    last_wait_ended = now;
}
