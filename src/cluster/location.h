/* Finds the node that owns a sandbox. */
#pragma once

#include "cluster/records.h"

/* Where a sandbox is. Start it zeroed, and clear it with location_clear. */
struct location {
    enum {
        LOCATION_HERE,    /* or there is no such sandbox */
        LOCATION_REMOTE,  /* `node` owns the sandbox */
        LOCATION_UNOWNED, /* no node owns the sandbox; `record` is filled */
    } kind;
    struct node node;
    struct cluster_record record;
};

void location_clear(struct location *location);

/* Finds a sandbox by an id, a name, or a unique prefix of an id. */
int location_find(struct cluster *cluster, const char *reference, struct location *out,
                  struct error *err);
