/*
 * The reaper is a thread that notices dead VMMs, enforces deadlines, trims the memory cache and
 * collects garbage.
 */
#pragma once

#include "sandbox/supervisor.h"

struct reaper *reaper_start(struct supervisor *supervisor);
void reaper_stop(struct reaper *reaper);
