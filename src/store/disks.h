/*
 * Images and disk layers. Guests read them lazily, so they cannot be held sealed like memory.
 * Each is hashed in full the first time that this daemon opens it, and again whenever its device,
 * inode, size, mtime or ctime has changed.
 */
#pragma once

#include "store/store.h"

enum disk_kind { DISK_IMAGE, DISK_LAYER };

/* Returns a descriptor. With `rehash`, the file's identity is not trusted. */
int disks_open(struct store *store, enum disk_kind kind, const char *digest, bool rehash,
               struct error *err);

/* Stores a copy of a layer, unless it is there already. The digest is the copy's. */
int disks_put_layer(struct store *store, int source, struct digest *digest, uint64_t *added,
                    struct error *err);

/*
 * A VM's folder refers to a stored layer by a symbolic link, because a hard link would change its
 * ctime. `dir` is two levels below the home. disks_linked is false for anything but such a link.
 */
int disks_link(int dir, const char *name, const char *digest, struct error *err);
bool disks_linked(int dir, const char *name, struct digest *digest);
