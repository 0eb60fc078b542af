/*
 * The warm pool: VMs that are restored and warmed, and parked with their workload frozen. Each is
 * handed out once, and is resealed then like any other. Any thread may call.
 */
#pragma once

#include "artifacts/origin.h"

enum { POOL_MAX_READY = 100 };

/* Starts the thread that fills it, with what `pool_set` has stored. */
struct pool *pool_new(struct host *host);

/* Destroys the parked VMs. */
void pool_free(struct pool *pool);

/*
 * Moves a parked VM that was restored from `capture` into the sandbox, folder and all, if there is
 * one. An image or a template that is asked for in this way is kept ready for a while.
 */
bool pool_take(struct pool *pool, const struct origin *origin, const struct capture *capture,
               struct sandbox *sandbox);

/* Keeps `count` ready from now on, across restarts. 0 stops that. */
int pool_set(struct pool *pool, const struct spec_request *request, int count, struct error *err);

/* Stops pooling all whose `member`, "from" or "kernel", is `name`. */
void pool_forget(struct pool *pool, const char *member, const char *name);

/* Destroys the parked VMs before it returns, and parks no more for a while. */
void pool_reclaim(struct pool *pool);

/* What `ramet pool ls --json` prints. */
json_t *pool_list(struct pool *pool);
