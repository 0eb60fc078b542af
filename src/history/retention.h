/* The limits on the age and the size of the whole history. One thread at a time may call. */
#pragma once

#include "history/history.h"

/* The reason in the summary of a sandbox that is gone, and whose history has no end. */
#define RETENTION_END_UNKNOWN "its end was not recorded"

/* Whether the limits should be applied now, if they last were at `last_ms` on the monotonic clock.
 */
bool retention_is_due(const struct history *history, int64_t last_ms);

/*
 * Drops what is beyond the limits, and blocks. `live` and `pinned` are objects with ids as their
 * keys: of all sandboxes that existed at `listed_ms`, and of those whose snapshots exist.
 */
int retention_apply(struct history *history, const json_t *live, int64_t listed_ms,
                    const json_t *pinned, struct error *err);
