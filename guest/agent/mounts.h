/* Volumes and host folders: a read-only filesystem, and over a writable one an overlay. */
#pragma once

#include "base/error.h"
#include "proto/frame.h"

#include <stdbool.h>

/* At boot, takes ownership of a descriptor of the disk's top folder. */
void mounts_prepare(int fd);

/* Runs OP_MOUNTS. */
int mounts_op(struct reader *args, struct error *err);

/* For a helper: opens the two layers of a writable mount. `disk_mount` is the disk's top folder. */
int mounts_open_layers(int disk_mount, const char *key, int *lower, int *upper, struct error *err);

/*
 * For a helper: stops all writes to the disk, until mounts_end_reading or the helper's end. Makes a
 * view of the mount with this key the working directory, and returns its upper folder.
 */
int mounts_begin_reading(const char *key, struct error *err);

/*
 * Fails if the writes have gone on earlier. With `for_good`, for a sandbox that is about to end,
 * they stay stopped until the next hello or freeze.
 */
int mounts_end_reading(bool for_good, struct error *err);

/* For the agent: lets writes go on if their reader has died, or with `always` in any case. */
void mounts_release_disk(bool always);
