/* The limit. Work of length L at limit 0.25 is paid for after 4 L; the pod rests until then.
 * The account is in the pod's own ledger: its processes share it, and no neighbour can touch it. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

bool pace_is_limited(void);

void pace_charge(nanos began, nanos length, nanos now);

/* How long the pod must rest before its next turn; 0 or less if it need not. */
nanos pace_debt(nanos now);

/* Whether a turn may go on, with `queued` work not yet charged, of which `remaining` is still to run. */
bool pace_allows(nanos now, nanos queued, nanos remaining);

/* A pod that was kept waiting may make up for that; one that was idle saves up next to nothing. */
void pace_forgive(nanos waited, nanos now);
