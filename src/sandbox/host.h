/* All that one daemon holds, and the thread that tends it. */
#pragma once

#include "sandbox/events.h"
#include "sandbox/memory_cache.h"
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
    struct store *store; /* hold it before a sandbox's `busy` or library_lock */
    struct memory_cache *memory_cache;
    struct pool *_Atomic pool; /* whose thread may look for it before it is set */
    struct guard *guard;
    struct credentials *credentials;
    struct events *events;
    struct digest agent;
    GMutex boot_locks[16]; /* a boot snapshot is built under one of these */
    GMutex names_lock;     /* held while a snapshot gets or loses its name */
    GMutex library_lock;   /* held while kernels or images are added or removed */

    int alarm; /* an eventfd that wakes the keeper */
    GThread *keeper;
    atomic_bool closing;
    atomic_bool has_garbage;       /* so the keeper should collect */
    atomic_bool has_pinned_layers; /* so the end of a VM may leave garbage */
};

/* Claims the home, adopts the sandboxes that are still running, and clears away the rest. */
struct host *host_open(const char *home_path, struct error *err);

/* Sandboxes run on. No other thread may still be using the host. */
void host_close(struct host *host);
DEFINE_CLEANUP(struct host *, host_close)

/* How many VMs to start at once. More would only slow each one's reseal. */
int host_parallelism(void);

/* As vm_restore, in a new folder among the sandboxes', for a VM that outlives the daemon. */
int host_restore(struct host *host, struct vm *vm, const char *folder,
                 const struct profile *profile, struct capture *from, struct error *err);
