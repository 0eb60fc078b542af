/* The guest's network interfaces. */
#pragma once

#include "base/error.h"

/* Brings up loopback and any network device. Returns 1 with a device, 0 without, or -1. */
int network_prepare(struct error *err);
