/* Whose turn it is: weighted fair queueing, which each process works out alone from the lease file.
 *
 * A pod's weight is its request plus an equal part of what nobody has requested, and is split among its
 * processes that want the card. Holding the card advances a process's virtual time by the time held
 * over its weight, and the lowest virtual time goes next. The virtual clock follows the lowest, and keeps
 * a process that was away from coming back with a claim to all the time that it missed.
 */
#pragma once

#include "pod/lease.h"

/* Adds time for which we held the card, which may be none, and brings our seat up to the clock. */
void fair_advance(struct seat *ours, const struct neighbours *others, nanos held);

bool fair_anyone(const struct neighbours *others, enum wish wish);
bool fair_is_our_turn(const struct seat *ours, const struct neighbours *others);
bool fair_must_yield(const struct seat *ours, const struct neighbours *others);

/* Whether we only fill a pause of a process that will take the card back as soon as it wants it. */
bool fair_is_borrowing(const struct seat *ours, const struct neighbours *others, nanos now);

/* How long the card would be gone at least, if it went to a waiter that is owed less than we are. */
nanos fair_cost_of_yielding(const struct seat *ours, const struct neighbours *others);
