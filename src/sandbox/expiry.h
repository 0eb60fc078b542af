/* What happens when a sandbox's time is up: at the end of its TTL, or of its retention. */
#pragma once

#include "sandbox/supervisor.h"

/* Whether expiry_enforce has work to do now. Does not block. */
bool expiry_is_due(struct sandbox *sandbox);

/*
 * Removes or pauses the sandbox. A guest can delay this only for its hooks' time. A sandbox that
 * cannot be paused is suspended, and stays due.
 */
void expiry_enforce(struct supervisor *supervisor, struct sandbox *sandbox);
