/*
 * Remembers which stored layer was copied from which of the VMs' read-only layers, so that later
 * snapshots and pauses need not read those layers again. Any thread may call.
 *
 * A hostile QEMU without a disk server may still write a layer that it once had open, and hide
 * that. A snapshot then gets the copy from before that write, which is what the guest's disk should
 * have.
 */
#pragma once

#include "base/digest.h"

#include <stdint.h>

/*
 * Has no ctime, because each capture changes that with its hard links. The birth time, which no
 * process can set, tells a file from an earlier one with the same inode number.
 */
struct layer_source {
    char key[128];        /* empty if a later change or a later file could have the same key */
    bool predates_daemon; /* an earlier daemon may have stored it */
};

struct layer_sources;

struct layer_sources *layer_sources_new(void);
void layer_sources_free(struct layer_sources *sources);

/* Call before reading the file. */
struct layer_source layer_sources_identify(const struct layer_sources *sources, int fd);

bool layer_sources_find(struct layer_sources *sources, const struct layer_source *source,
                        struct digest *digest);
void layer_sources_add(struct layer_sources *sources, const struct layer_source *source,
                       const struct digest *digest);
