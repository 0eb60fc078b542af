/* The agent's own use of the guest's folders. */
#pragma once

#include <sys/types.h>

/* Creates a folder and its parents, for everyone to read. A failure shows at the folder's use. */
void folders_make(const char *path);

/* Works as open does, but fails at any mount on the way, since its FUSE server may be frozen. */
int folders_open_in_root(const char *path, int flags);

/* Works as folders_make does, but stops at any mount on the way. */
void folders_make_in_root(const char *path);

/*
 * Makes the agent's paths mean what they mean to process `pid`, whose /proc may be another. Returns
 * a descriptor of the old root for folders_leave_root, or -1 if nothing has changed.
 */
int folders_enter_root(pid_t pid);
void folders_leave_root(int *outer);
