/* All that one daemon holds, and the thread that tends it. */
#pragma once

#include "artifacts/events.h"
#include "config/config.h"
#include "config/home.h"
#include "sandbox/table.h"
#include "store/catalog.h"
#include "store/manifest.h"
#include "vm/memory_cache.h"

#include <stdatomic.h>

/* The cluster's record of this node's sandboxes. src/cluster/custody.c provides it. */
struct custodian {
    /* ERROR_CONFLICT if the sandbox is another node's now. Other failures are made good later. */
    int (*record)(struct custodian *custodian, struct sandbox *sandbox, const json_t *row,
                  struct error *err);
    int (*forget)(struct custodian *custodian, struct sandbox *sandbox, struct error *err);

    /* Fails while the node is without its lease. */
    int (*check)(struct custodian *custodian, struct error *err);
};

struct host {
    struct custodian *custodian; /* NULL on a host of its own */
    struct home *home;
    struct config config;
    struct catalog *catalog;
    struct sandbox_table *sandboxes;
    struct store *store; /* hold it before a sandbox's `busy` or library_lock */
    struct memory_cache *memory_cache;
    struct pool *_Atomic pool; /* whose thread may look for it before it is set */
    struct evictor *evictor;
    struct credentials *credentials;
    struct events *events;
    struct digest agent_digest;
    GMutex boot_locks[16]; /* a boot snapshot is built under one of these */
    GMutex names_lock;     /* held while a snapshot gets or loses its name */
    GMutex library_lock;   /* held while kernels or images are added or removed */

    int alarm; /* an eventfd that wakes the keeper */
    GThread *reaper;
    atomic_bool closing;
    atomic_bool has_garbage;       /* so the keeper should collect */
    atomic_bool has_pinned_layers; /* so the end of a VM may leave garbage */
};

/* Claims the home and opens what is stored there. */
struct host *host_open(const char *home_path, struct error *err);

/* Adopts the sandboxes that are still running, clears away the rest, and starts the threads. */
int host_start(struct host *host, struct error *err);

/* Ends those threads. May be repeated. */
void host_stop(struct host *host);

/* Sandboxes run on. No other thread may still be using the host. */
void host_close(struct host *host);
DEFINE_CLEANUP(struct host *, host_close)

/* How many VMs to start at once. More would only slow each one's reseal. */
int host_parallelism(void);

/* As vm_restore, in a new folder among the sandboxes', for a VM that outlives the daemon. */
int host_restore(struct host *host, struct vm *vm, const char *folder, const struct spec *spec,
                 struct capture *from, struct error *err);
