/*
 * Copies files between this host and a sandbox, by the rules of `docker cp`. The caller must ignore
 * SIGPIPE.
 */
#pragma once

#include "client/client.h"

struct copy {
    const char *source;
    const char *destination;
    bool follow;                              /* If `source` is a symbolic link, copy its target. */
    bool make_parents;                        /* Create the missing parents of `destination`. */
    void (*tick)(void *data, uint64_t bytes); /* May be NULL. */
    void *data;
};

int copy_in(struct client *client, const struct target *target, const struct copy *copy,
            struct error *err);

/* Whatever the guest sends, nothing is written outside the destination. */
int copy_out(struct client *client, const struct target *target, const struct copy *copy,
             struct error *err);
