/*
 * The volumes and host folders that a sandbox sees, as the array "mounts" of its spec. All lie on
 * one pmem device, one after another. Each is an object with these members:
 *
 *   path, mode   where it is mounted, and "ro" or "rw"; writes go to the sandbox's own disk
 *   key          names those writes on that disk
 *   digest, device_bytes   the version that it began with, which is a layered image
 *   volume, serial         for a volume, its name and serial
 *   holder       for a volume, the sandbox that asked for it; any other has only a private view
 *   folder       for a host folder, its path on the client's host
 */
#pragma once

#include "base/json.h"
#include "proto/frame.h"

enum { MOUNTS_MAX = 32 };

/* Checks a stored array, which may be NULL, and may come from an archive. */
int mounts_check(const json_t *mounts, struct error *err);

/* Checks the place at which a user wants a mount. Returns its plain form. Free with g_free. */
char *mounts_check_path(const char *path, struct error *err);

/* The room that one mount takes on the device. */
uint64_t mounts_room(const json_t *mount);

/* The size of a device for them all, which is one of a few, so that boot snapshots can be shared.
 */
uint64_t mounts_device_bytes(const json_t *mounts);

bool mounts_write_to_volume(const json_t *mounts);

bool mount_is_writable(const json_t *mount);
bool mount_is_held_by(const json_t *mount, const char *sandbox);

/* Writes the arguments of OP_MOUNTS. `user` may be NULL. */
void mounts_put_request(const json_t *mounts, const char *user, struct writer *args);

/* Returns the mounts as `ramet inspect` shows them for this sandbox. */
json_t *mounts_describe(const json_t *mounts, const char *sandbox);
