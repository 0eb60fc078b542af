/* The agent's state, and the dispatch of the host's requests to the modules that serve them. */
#pragma once

#include "guest/agent/boot_id.h"
#include "guest/agent/command_ops.h"
#include "guest/agent/reclaim.h"
#include "guest/agent/runtimes.h"
#include "guest/agent/trim.h"
#include "guest/agent/usage.h"

struct guest {
    struct commands commands;
    struct boot_id boot_id;
    struct process_scan scan;
    struct runtimes runtimes;
    struct usage usage;
    struct reclaim reclaim;
    struct trim trim;
    uint32_t has; /* HAS_* */
    bool frozen;
    /* The freeze found no seed file and no SSH host key, and nothing has run since. */
    bool no_secret_files;
};

/*
 * Runs one request. Returns 0 with `reply` filled, -1, or OP_WAITS if the request must be run again
 * after the next event.
 */
int ops_run(struct guest *guest, uint8_t op, struct reader *args, struct writer *reply,
            struct error *err);
