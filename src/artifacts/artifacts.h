/* What a home stores by name: kernels, images and snapshots, and the context that they share. */
#pragma once

#include "artifacts/events.h"
#include "config/config.h"
#include "config/home.h"
#include "store/catalog.h"
#include "store/manifest.h"
#include "vm/memory_cache.h"
#include "vm/spec.h"

#define DEFAULT_IMAGE "base"
#define INTERPRETER_TEMPLATE "code-interpreter-v1"
#define DOCKER_TEMPLATE "docker"
#define DOCKER_IMAGE "docker-base"

/* One sandbox's use of a kernel and an image, which keeps both from being removed. */
struct artifact_use {
    char *sandbox;
    char *tenant;
    struct spec spec;
    struct digest manifest; /* empty unless it is paused */
    bool failed;            /* it never ran, so it keeps the files in use, but not the names */
};

/* Callbacks into the code that starts sandboxes. Both may be called under `files_lock`. */
struct artifact_users {
    /* Appends a struct artifact_use for each sandbox. */
    void (*list)(void *data, GArray *uses);
    /* Reports that the row `name` has been removed from `table`. */
    void (*forget)(void *data, enum catalog_table table, const char *name);
    void *data;
};

/*
 * Orders a tenant's claims on its quotas, on this host or across a cluster; see key_quota.h. A
 * usage is {sandboxes: {ID: the memory size, or 0 if it has failed}, stored: {DIGEST: bytes}}, and
 * a claim has "claimed" in place of "stored".
 */
struct quota_ledger {
    /*
     * Enters `usage` under `id`, unless `id` is NULL. Returns an array of the usages of the
     * tenant's earlier claims and of its sandboxes. Call `release` after a failure too.
     */
    json_t *(*claim)(struct quota_ledger *ledger, const char *tenant, const char *id, json_t *usage,
                     struct error *err);
    void (*release)(struct quota_ledger *ledger, const char *tenant, const char *id);
};

/* The thread that collects garbage; see gc.h. */
struct collector {
    GThread *thread;
    atomic_bool closing;
    GMutex lock; /* guards the fields below */
    GCond changed;
    bool wanted;
    bool drop_caches;
};

struct artifacts {
    const struct home *home;
    const struct config *config;
    struct catalog *catalog;
    struct store *store;
    struct memory_cache *memory_cache;
    struct history *history;
    struct events *events;
    struct digest agent_digest;  /* of the guest agent that is built into this binary */
    struct artifact_users users; /* set before any other thread runs; zeroed if there are none */
    struct quota_ledger *ledger; /* set likewise */

    GMutex boot_locks[16];   /* a boot snapshot is built under the lock that its slot hashes to */
    GMutex volume_locks[16]; /* a volume's row is changed under the lock that its name hashes to */
    GMutex files_lock;       /* held while kernels or images are added or removed */
    GMutex names_lock;       /* held while a snapshot or an image gets or loses its name */
    GMutex keys_lock;        /* held while an API key is added, changed or removed */
    GMutex collecting;       /* held for a whole collection */
    struct collector collector;
};

/* Opens the home's catalog and store. Borrows both arguments. */
struct artifacts *artifacts_open(const struct home *home, const struct config *config,
                                 struct error *err);
void artifacts_close(struct artifacts *artifacts);
DEFINE_CLEANUP(struct artifacts *, artifacts_close)

/* Returns a kernel's or an image's catalog row. ERROR_NOT_FOUND also if its files are missing. */
json_t *artifacts_find(struct artifacts *artifacts, enum catalog_table table, const char *name,
                       struct error *err);

/* These call the `users` callbacks. artifacts_list_uses returns struct artifact_use elements. */
GArray *artifacts_list_uses(struct artifacts *artifacts);
void artifacts_announce_removal(struct artifacts *artifacts, enum catalog_table table,
                                const char *name);
