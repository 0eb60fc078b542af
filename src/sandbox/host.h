/* All that one daemon holds, and the thread that tends it. */
#pragma once

#include "sandbox/boot_cache.h"
#include "sandbox/registry.h"
#include "store/catalog.h"
#include "store/config.h"
#include "store/home.h"

#include <stdatomic.h>

struct host {
    struct home *home;
    struct config config;
    struct catalog *catalog;
    struct registry *registry;
    struct boot_cache *boot_cache;
    GMutex library_lock; /* held while kernels or images are added or removed */

    int alarm; /* an eventfd that wakes the keeper */
    GThread *keeper;
    atomic_bool closing;
};

/* Claims the home, adopts the sandboxes that are still running, and clears away the rest. */
struct host *host_open(const char *home_path, struct error *err);

/* Sandboxes run on. No other thread may still be using the host. */
void host_close(struct host *host);
DEFINE_CLEANUP(struct host *, host_close)

/* How many VMs to start at once. More would only slow each one's reseal. */
int host_parallelism(void);
