/*
 * Images and disk layers in the store. Guests read them lazily, so they cannot be kept sealed as
 * memory is. Each file is hashed in full the first time that this daemon opens it, and again
 * whenever its device, inode, size, mtime or ctime has changed.
 */
#pragma once

#include "store/store.h"

enum disk_kind { DISK_IMAGE, DISK_LAYER };

/* Returns a descriptor for the checked file. `rehash` hashes even a file that looks unchanged. */
int disks_open(struct store *store, enum disk_kind kind, const char *digest, bool rehash,
               struct error *err);

/*
 * Copies the layer `source` into the store, unless the store has it. Sets `*digest` to the digest
 * of the stored copy, and adds the bytes written to `*added`.
 */
int disks_put_layer(struct store *store, int source, struct digest *digest, uint64_t *added,
                    struct error *err);

/*
 * A VM's folder refers to a stored layer by a symbolic link, because a hard link would change the
 * layer's ctime. `dir` is two levels below the home. disks_link makes such a link. disks_linked
 * reads its digest, and returns false for any other file.
 */
int disks_link(int dir, const char *name, const char *digest, struct error *err);
bool disks_linked(int dir, const char *name, struct digest *digest);
