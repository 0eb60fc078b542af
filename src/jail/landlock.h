/* Landlock: the root may be read, and a descriptor opened anew only with the access that it has. */
#pragma once

#include <stdbool.h>

bool landlock_is_available(void);

/* In the child, inside its root, with its descriptors in place. Sets errno. */
int landlock_enter(int fd_count);
