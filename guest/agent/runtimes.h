/* The agent's half of the runtime hooks: it hands them to commands, and renews what they list. */
#pragma once

#include "agent/survey.h"
#include "runtimes/table.h"

/* AWS-LC maps /dev/sysgenid, which leads here, and reseeds when the number in it has changed. */
#define SYSGENID_PATH RUNTIME_DIR "/sysgenid"

/* Start it zeroed, which is with the hooks on. */
struct runtimes {
    bool off;
    int64_t frozen_at_ms; /* by the wall clock */
};

/* At boot. `folder` is a detached mount of the initramfs's runtime folder. */
int runtimes_prepare(int folder, struct error *err);

/* In a new process, as root: adds the hooks to its environment. What fails is left out. */
void runtimes_set_environment(void);

/* The reseal step. Processes that have a hook are renewed even if `enabled` is false. */
int runtimes_renew(struct runtimes *runtimes, const struct survey *survey, bool enabled,
                   struct error *err);
