/* The jail's root: an empty filesystem, with each file that the program needs mounted on it. */
#pragma once

#include "jail/jail.h"

#define ROOT_SOCKETS "/sockets"

struct root {
    GPtrArray *folders; /* to make, parents first */
    GPtrArray *files;   /* to make */
    GPtrArray *mounts;  /* each has the same path inside as outside */
    char *program;
    bool has_sockets;
    bool is_script;
};

/* What a script needs is not known, so it gets the system's programs and libraries. */
int root_plan(struct root *root, const char *program, const struct jail_spec *jail,
              struct error *err);
void root_clear(struct root *root);

/* In the child, in its new namespaces. Returns NULL, or what it could not do with errno set. */
const char *root_enter(const struct root *root);
