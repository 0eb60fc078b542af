/* The sandboxes that exist, by id and by name. Any thread may call. Results are new references. */
#pragma once

#include "sandbox/sandbox.h"

enum { SANDBOX_MIN_PREFIX = 6 };

struct sandbox_table;

struct sandbox_table *sandbox_table_new(void);
void sandbox_table_free(struct sandbox_table *table);

/* How many sandboxes may be live, and how many times `memory_bytes` their sizes may add up to. */
struct quota {
    int64_t sandboxes;
    int64_t overcommit;
    uint64_t memory_bytes;
};

/* Adds all or none. Fails on a name that is taken, or beyond the quota, which may be NULL. */
int sandbox_table_add(struct sandbox_table *table, struct sandbox *const *sandboxes, int count,
                      const struct quota *quota, struct error *err);

/* Marks a paused sandbox as resuming, or a failed one as recovering, if the quota has room for it.
 */
int sandbox_table_mark_resuming(struct sandbox_table *table, struct sandbox *sandbox,
                                const struct quota *quota, struct error *err);

/* Whether any sandbox is live or has only just been removed, so that waiting for room can help. */
bool sandbox_table_will_free_room(struct sandbox_table *table);

/* How many more sandboxes of this size the quota has room for. */
int64_t sandbox_table_room(struct sandbox_table *table, uint64_t memory_bytes,
                           const struct quota *quota);

/* Returns false if the sandbox was not in the table. */
bool sandbox_table_remove(struct sandbox_table *table, struct sandbox *sandbox);

/* `reference` is an id, a name, or a unique prefix of an id of at least six characters. Each may
 * follow a tenant. */
struct sandbox *sandbox_table_find(struct sandbox_table *table, const char *reference,
                                   struct error *err);

/* Finds a sandbox by its whole id or its name. Returns NULL if there is no match. */
struct sandbox *sandbox_table_find_exact(struct sandbox_table *table, const char *reference);

/* Lists the sandboxes in the order in which they were added. */
GPtrArray *sandbox_table_list(struct sandbox_table *table);
