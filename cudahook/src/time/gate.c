#include "time/gate.h"

#include "base/state.h"

#define MEAN_LAUNCHES 128

PER_PROCESS struct gate gate;
static PER_PROCESS uint32_t length_last_seen;
static PER_PROCESS uint64_t openings;

static nanos passed(uint64_t credit_left, uint64_t credit_now) {
    nanos length = length_last_seen - (uint32_t)credit_left;
    length_last_seen = (uint32_t)credit_now;
    return length;
}

/* The credit varies from a half to one and a half of its mean, so that no kernel in a repeating
 * sequence escapes being timed. */
nanos gate_open(nanos mean_length) {
    uint64_t parts = 128 + (scramble(++openings) >> 56);
    uint64_t credit = MEAN_LAUNCHES * parts / 256 * ONE_LAUNCH + (uint64_t)mean_length * parts / 256;
    return passed(atomic_exchange(&gate.credit, credit), credit);
}

nanos gate_shut(void) {
    return passed(atomic_exchange(&gate.credit, 0), 0);
}

nanos gate_collect(void) {
    uint64_t credit = gate.credit;
    return passed(credit, credit);
}
