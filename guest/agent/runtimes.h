/* The files that ramet adds to a guest, and the step of a reseal that renews its generators. */
#pragma once

#include "guest/agent/generators/process_scan.h"
#include "guest/agent/injection/injector.h"

/* Start it zeroed, which means that the runtime hooks are on. */
struct runtimes {
    bool off;
    struct injector injector;
    int64_t frozen_at_ms; /* the time of the last freeze, by the wall clock */
};

/*
 * At boot, the first returns a detached mount of the initramfs's /runtime, and after the switch of
 * the root the second attaches that at RUNTIME_DIR.
 */
int runtimes_detach(struct error *err);
int runtimes_prepare(int folder, struct error *err);

/*
 * Runs OP_RUNTIMES: renews the generators that `scan` found, and turns the runtime hooks on or off.
 * A workload that ran with the hooks on is renewed even if `enabled` is false. If a JVM is present,
 * the call may block for up to 250 ms.
 */
int runtimes_renew(struct runtimes *runtimes, const struct process_scan *scan, bool enabled,
                   struct error *err);
