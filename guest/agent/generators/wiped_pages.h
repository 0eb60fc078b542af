/* The generators that are found by a page marked MADV_WIPEONFORK, and not by a loaded file. */
#pragma once

#include "guest/agent/generators/types.h"

/* Reports the marked pages of the process, and queues the writes that clear their fork flags. */
void wiped_pages_examine(struct scan *scan);
