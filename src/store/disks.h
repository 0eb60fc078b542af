/*
 * Images and disk layers in the store. Guests read them lazily, so they cannot be kept sealed as
 * memory is. Each file is hashed in full the first time that this daemon opens it, and again
 * whenever its device, inode, size, mtime or ctime has changed. A layer that this daemon stores is
 * hashed as it is written.
 */
#pragma once

#include "store/store.h"

enum disk_kind { DISK_IMAGE, DISK_LAYER };

/* Pins, checks and opens a file. `rehash` hashes even a file that looks unchanged. */
int disks_open(struct store *store, enum disk_kind kind, const char *digest, bool rehash,
               struct error *err);

struct disk {
    enum disk_kind kind;
    const char *digest;
};

/* Hashes several files at once, so that disks_open need not. That call reports any damage. */
void disks_check_ahead(struct store *store, const struct disk *disks, size_t count);

/* Syncs a new file of an image, and renames it to its digest within `dir`. */
int disks_finish_image(int dir, const char *file, struct digest *digest, struct error *err);

/* Pins the files that disks_finish_image has named in `dir`, and moves in those that the store
 * lacks. */
int disks_keep_images(struct store *store, int dir, struct error *err);

/*
 * Copies the layer `source` into the store, unless the store has it, and syncs it. Sets `*digest`
 * to the digest of the stored copy, and adds the bytes written to `*added`. `is_final` says that
 * no VM will write the source again, and then a later call does not read it; see layer_sources.h.
 */
int disks_put_layer(struct store *store, int source, bool is_final, struct digest *digest,
                    uint64_t *added, struct error *err);

/* As disks_put_layer, for a layer from elsewhere, which the store may well have. */
int disks_import_layer(struct store *store, int source, struct digest *digest, uint64_t *added,
                       struct error *err);

/*
 * A VM's folder refers to a stored layer by a symbolic link, because a hard link would change the
 * layer's ctime. All of a layer's symbolic links are hard links to one of them, links/DIGEST. So
 * the filesystem counts the layer's users, even while they move between folders. Copy such a link
 * only with linkat.
 *
 * disks_link makes a link in `dir`, which is two levels below the home. The caller has pinned the
 * layer or its manifest. disks_linked reads a link's digest, and returns false for any other file.
 */
int disks_link(int dir, const char *name, const char *digest, struct error *err);
bool disks_linked(int dir, const char *name, struct digest *digest);
bool disks_has_links(const struct home *home, const char *digest);

/*
 * Makes the links in the sandboxes' folders count again. Format 1 did not count them, and a copy of
 * the home may have separated them.
 */
int disks_recount_links(const struct home *home, struct error *err);
