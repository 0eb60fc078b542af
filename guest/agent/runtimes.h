/* The agent's half of the runtime hooks: it hands them to commands, and renews what they list. */
#pragma once

#include "agent/injection/injector.h"
#include "agent/survey.h"
#include "runtimes/table.h"

/* Start it zeroed, which is with the hooks on. */
struct runtimes {
    bool off;
    struct injector injector;
    int64_t frozen_at_ms; /* by the wall clock */
};

/* At boot. `folder` is a detached mount of the initramfs's runtime folder. */
int runtimes_prepare(int folder, struct error *err);

/* In a new process, as root: adds the hooks to its environment. What fails is left out. */
void runtimes_set_environment(void);

/* The reseal step. What ran with the hooks on is renewed even if `enabled` is false. */
int runtimes_renew(struct runtimes *runtimes, const struct survey *survey, bool enabled,
                   struct error *err);
