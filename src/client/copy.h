/* Copies between this host and a sandbox, by Docker's rules. SIGPIPE must be ignored. */
#pragma once

#include "client/client.h"

struct copy {
    const char *source;
    const char *destination;
    bool follow;                              /* a link that `source` itself names */
    bool make_parents;                        /* of `destination` */
    void (*tick)(void *data, uint64_t bytes); /* may be NULL */
    void *data;
};

int copy_in(struct client *client, const struct target *target, const struct copy *copy,
            struct error *err);

/* Whatever the guest sends, nothing is written outside the destination. */
int copy_out(struct client *client, const struct target *target, const struct copy *copy,
             struct error *err);
