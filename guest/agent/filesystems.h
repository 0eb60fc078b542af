/* The guest's filesystems: its root, and those that a Linux machine has beside it. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define IMAGE_DEVICE "/dev/vda"
#define DISK_NAME "vdb"
#define DISK_DEVICE "/dev/" DISK_NAME

/* Mounts /proc, /sys and /dev in the initramfs. */
int filesystems_mount_early(struct error *err);

/*
 * Makes an overlay of the image and the private disk the root. Both devices must be there. Returns
 * a descriptor of the disk's top folder, which has no path any more.
 */
int filesystems_switch_root(struct error *err);

/* Mounts the rest. Those in memory are sized so that together they leave room in `limit_kib`. */
int filesystems_mount_late(long limit_kib, struct error *err);

/* The folder on the disk that has the root's changes to the image. */
#define FILESYSTEMS_UPPER "root"

/* Returns a second, read-only mount of the disk, which is attached to no folder. */
int filesystems_open_disk(struct error *err);

/* The same for the image. */
int filesystems_open_image(struct error *err);

bool filesystems_disk_has_discard(void);
