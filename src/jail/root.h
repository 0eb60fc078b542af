/* The jail's root is an empty filesystem, on which each file that the program needs is mounted. */
#pragma once

#include "base/error.h"
#include "jail/jail_spec.h"

#include <glib.h>

#define ROOT_SOCKETS "/sockets"
#define ROOT_WORK "/.work"

struct root {
    GPtrArray *folders; /* Folders to create, parents first. */
    GPtrArray *files;   /* Empty files to create as mount points. */
    GPtrArray *mounts;  /* Host paths, each mounted at the same path inside. */
    char *program;
    bool has_sockets;
    bool has_work; /* The working directory is mounted at ROOT_WORK. */
    bool is_script;
};

/*
 * Lists what to mount for `program`. A script's needs are unknown, so a script gets all of the
 * system's programs and libraries. Call root_clear afterwards, even on failure.
 */
int root_plan(struct root *root, const char *program, const struct jail_spec *jail,
              struct error *err);
void root_clear(struct root *root);

/*
 * Builds the root and pivots into it. Call in the child, in its new namespaces, but with
 * `has_work` in the old mount namespace. Returns NULL, or the step that failed with errno set.
 */
const char *root_enter(const struct root *root);
