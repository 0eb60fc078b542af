/* What the audit reads in one guest, and how. */
#pragma once

#include "agent/agent_conn.h"
#include "vm/spec.h"

enum { PROBE_TIMEOUT_MS = 120 * 1000, RESIDENT_COUNT = 11 };

struct source {
    const char *key; /* as a probe prints it, after that probe's prefix; NULL ends the table */
    const char *name;
    enum {
        SOURCE_SYSTEM, /* every guest has it; the rest depend on the image */
        SOURCE_NEW,    /* in a process started after the fork */
        SOURCE_HOOKED, /* in a process started before, and renewed by the runtime hooks */
        SOURCE_SHARED,
    } kind;
};

extern const struct source probe_sources[];

struct sample {
    json_t *values; /* by key */
    bool failed;
    struct error failure;
};

/* Probes that are started in the parent, and draw values in any copy when asked. */
struct residents {
    uint32_t pids[RESIDENT_COUNT]; /* 0 where the image lacks the program */
};

int probes_start_residents(struct agent_conn *agent, const struct spec *spec, struct residents *out,
                           struct error *err);

/* Fills `sample` from one guest, whose access token is `token`. Blocks while the probes run. */
void probes_sample(struct agent_conn *agent, const struct residents *residents, const char *token,
                   int hangup_fd, struct sample *sample);
