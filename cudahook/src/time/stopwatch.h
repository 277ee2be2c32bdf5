/* Times one launch on the card's own clock, with an event before it and one after.
 *
 * Only the launching thread ever records an event, and only in a stream that is not capturing. Other
 * threads touch nothing but the events, so the program may destroy or capture its streams as it likes.
 */
#pragma once

#include "base/clock.h"
#include "intercept/driver.h"

struct stopwatch {
    CUcontext context; /* of the events, which are kept for the next launch; NULL if there are none */
    CUevent start;
    CUevent stop;
};

enum reading { RUNNING, FINISHED, LOST };

bool stopwatch_start(struct stopwatch *watch, CUstream stream);
bool stopwatch_stop(struct stopwatch *watch, CUstream stream);
enum reading stopwatch_read(const struct stopwatch *watch, nanos *length);
void stopwatch_discard(struct stopwatch *watch);
