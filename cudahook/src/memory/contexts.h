/* Contexts. Each is charged the overhead that the driver takes for it outside any allocation. */
#pragma once

#include "base/map.h"
#include "intercept/driver.h"

/* Begins an allocation of `holding->bytes`: books them, and notes the current context as their owner. */
CUresult context_reserve(struct holding *holding);

/* Begins an allocation that is booked in another way, and finds the device that it is for. */
CUresult context_device(CUdevice *device);
