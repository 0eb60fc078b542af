/* The files that ramet adds to a guest, and the step of a reseal that renews its generators. */
#pragma once

#include "guest/agent/generators/process_scan.h"
#include "guest/agent/injection/injector.h"

#define RUNTIME_DIR "/run/ramet/runtime"

/* Start it zeroed, which is with the hooks on. */
struct runtimes {
    bool off;
    struct injector injector;
    int64_t frozen_at_ms; /* by the wall clock */
};

/* At boot. `folder` is a detached mount of the initramfs's runtime folder. */
int runtimes_prepare(int folder, struct error *err);

/* The reseal step. What ran with the hooks on is renewed even if `enabled` is false. */
int runtimes_renew(struct runtimes *runtimes, const struct process_scan *scan, bool enabled,
                   struct error *err);
