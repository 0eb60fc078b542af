/*
 * Landlock rules for a jailed process: it may read its root, may write where that is writable, and
 * may reopen an inherited descriptor only with the access that the descriptor already has.
 */
#pragma once

#include <stdbool.h>

bool landlock_is_available(void);

/* Call in the child, after it has entered its root and has its descriptors. Sets errno. */
int landlock_enter(int fd_count);
