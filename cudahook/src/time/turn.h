/* Taking turns at the card: the slow path of a launch. One process at a time holds the lease. */
#pragma once

#include "time/meter.h"

/* Waits until the launch may go. meter_end follows it, with the result, which may be NULL. */
struct span *turn_enter(kernel_id kernel, CUstream stream);
