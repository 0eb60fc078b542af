/* Packs a host folder, or what has changed in it, as a tar archive; see proto/folder.h. */
#pragma once

#include "base/error.h"

#include <glib.h>

struct folder_pack {
    int folder;
    const char *label; /* The folder's name in messages. */
    unsigned owner;    /* The user and group that all entries get. */
    /* Maps the path of each entry that the daemon has to its stamp. The pack takes entries out. */
    GHashTable *known;
};

/*
 * Blocks until the archive is written. Follows no link, and leaves out sockets, pipes and devices.
 * After a failure the archive is cut so that no reader takes it for whole.
 */
int folder_pack(const struct folder_pack *pack, int out, struct error *err);
