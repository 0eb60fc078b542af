/*
 * The warm pool: VMs that are restored and warmed up, and wait with their workload frozen. Each VM
 * is handed out once, and is then resealed like any restored VM. Any thread may call.
 */
#pragma once

#include "artifacts/origin.h"
#include "sandbox/sandbox.h"

enum { POOL_MAX_READY = 100 };

struct pool;

/* `alarm` is that of struct vm_site. Free the pool only after pool_stop. */
struct pool *pool_new(struct artifacts *artifacts, int alarm);
void pool_free(struct pool *pool);

/* Starts the thread that fills the pool, with the targets that pool_set has stored. */
void pool_start(struct pool *pool);

/* Ends the pool's thread, and destroys the pooled VMs. May be repeated. */
void pool_stop(struct pool *pool);

/*
 * Moves a pooled VM that was restored from `capture` into the sandbox, with its folder, if there is
 * such a VM. An image or a template that is asked for in this way is kept ready while forecast.h
 * expects it to be asked for again.
 */
bool pool_take(struct pool *pool, const struct origin *origin, const struct capture *capture,
               struct sandbox *sandbox);

/* Whether the pool follows the requests for this spec, and so will serve them if they recur. */
bool pool_expects(struct pool *pool, const struct spec *spec);

/* Keeps `count` VMs ready from now on, across restarts. 0 stops that. */
int pool_set(struct pool *pool, const struct spec_request *request, int count, struct error *err);

/*
 * Stops pooling VMs of a kernel, an image or a snapshot that has been removed from `table`. A boot
 * snapshot is named by its manifest, and its removal does not undo a pool_set.
 */
void pool_forget(struct pool *pool, enum catalog_table table, const char *name);

/* Destroys the pooled VMs before it returns, and starts no more for a while. */
void pool_reclaim(struct pool *pool);

/* Waits briefly for a VM that the pool is just starting. Call it after pool_reclaim. */
void pool_await_start(struct pool *pool);

struct pool_totals {
    int64_t ready;
    uint64_t private_bytes;
};

struct pool_totals pool_totals(struct pool *pool);

/* What `ramet pool ls --json` prints. */
json_t *pool_list(struct pool *pool);
