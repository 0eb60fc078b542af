/*
 * Copies of files and folders, as tar streams. The CLI and the agent run the same code.
 * A stream has one root, which comes first. Modes, times and links are kept; owners are not.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Devices and sockets are left out. With `follow`, a link named by `path` itself is followed. */
int tree_pack(const char *path, bool follow, int out, struct error *err);

/* The last part of `path`. Empty for "DIR/.", which stands for the contents of DIR. */
void tree_base_name(const char *path, char *name, size_t size);

struct tree_target {
    /* Docker's rules decide from these two where the root goes. The stream's name is ignored. */
    const char *source;
    const char *destination;
    bool make_parents;
    /* A hostile stream gets no set-id bits, and no link on the way is ever followed. */
    bool hostile;
    uid_t uid; /* the owner of what is created, or -1 to leave it */
    gid_t gid;
};

/* Each file appears whole or not at all. */
int tree_unpack(int in, const struct tree_target *target, struct error *err);
