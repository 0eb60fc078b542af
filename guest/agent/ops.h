/* What each of the host's requests does. */
#pragma once

#include "agent/cgroup.h"
#include "agent/command.h"
#include "agent/runtimes.h"

struct guest {
    struct commands commands;
    struct namespaces namespaces;
    struct survey survey;
    struct runtimes runtimes;
    uint32_t has; /* HAS_* */
    bool frozen;
};

enum { OP_WAITS = 1 };

/* Returns 0 with `reply` filled, -1, or OP_WAITS to be run again once anything has changed. */
int ops_run(struct guest *guest, uint8_t op, struct reader *args, struct writer *reply,
            struct error *err);
