/* Volumes and host folders: a read-only filesystem, and over a writable one an overlay. */
#pragma once

#include "base/error.h"
#include "proto/frame.h"

#include <stdbool.h>

/* A writable mount has its changes in MOUNTS_ON_DISK/KEY/MOUNTS_UPPER, and is also seen in
 * MOUNTS_SEEN/KEY. */
#define MOUNTS_ON_DISK "mounts"
#define MOUNTS_UPPER "upper"
#define MOUNTS_SEEN "/run/ramet/mounts"

/* At boot, takes ownership of a descriptor of the disk's top folder. */
void mounts_prepare(int fd);

/* Runs OP_MOUNTS. */
int mounts_op(struct reader *args, struct error *err);

/*
 * For a helper: stops all writes to the disk, until mounts_end_reading or the helper's end. That
 * call fails if the writes have gone on earlier. With `for_good`, they stay stopped, for a sandbox
 * that is about to end.
 */
int mounts_begin_reading(struct error *err);
int mounts_end_reading(bool for_good, struct error *err);

/* The helper "thaw-disk", which lets the writes go on if the sandbox does not end after all. */
int mounts_thaw_disk(char **argv, struct error *err);

/* For the agent: lets writes go on if their reader has died, or with `always` in any case. */
void mounts_release_disk(bool always);
