/*
 * Copies files between this host and a sandbox, by the rules of `docker cp`. The caller must ignore
 * SIGPIPE.
 */
#pragma once

#include "client/client.h"
#include "proto/tree.h"

struct copy {
    const char *source;
    const char *destination;
    const char *user;  /* The owner of new files in the guest. NULL for the image's user. */
    bool follow;       /* If `source` is a symbolic link, copy its target. */
    bool make_parents; /* Create the missing parents of `destination`. */
    void (*tick)(void *data, uint64_t bytes); /* May be NULL. */
    void *data;
    const struct tree_filter *filter; /* What to take of a source on this host. May be NULL. */
};

int copy_in(struct client *client, const struct target *target, const struct copy *copy,
            struct error *err);

/* Whatever the guest sends, nothing is written outside the destination. */
int copy_out(struct client *client, const struct target *target, const struct copy *copy,
             struct error *err);

/* As client_job_call, for a PUT whose body is `head` on one line, and then the source's archive. */
json_t *copy_to_job(struct client *client, const char *path, const json_t *head,
                    const struct copy *copy, void (*progress)(void *data, const char *line),
                    struct error *err);
