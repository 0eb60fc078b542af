/* The jail's part of struct jail_disk_server. The calls are for the child, and set errno. */
#pragma once

#include "jail/jail_spec.h"

#include <glib.h>

#define FUSE_DEVICE "/dev/fuse"

/*
 * Mounts the file, which is attached to no folder, and returns the descriptor of its FUSE device.
 * `owner` is the user and group inside the jail. If the server has a socket, only returns that.
 */
int fuse_mount_file(const struct jail_disk_server *fuse, const char *owner);

/*
 * Starts the server under the seccomp `filter`, which may be NULL, closes its descriptors here, and
 * waits until it answers.
 */
int fuse_start_server(const struct jail_disk_server *fuse, int device, GBytes *filter);
