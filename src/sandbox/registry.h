/* The sandboxes that exist, by id and by name. Any thread may call. Results are new references. */
#pragma once

#include "sandbox/sandbox.h"

enum { REGISTRY_MIN_PREFIX = 6 };

struct registry;

struct registry *registry_new(void);
void registry_free(struct registry *registry);

/* How many may be live, and how many times `memory_bytes` their sizes may add up to. */
struct quota {
    int64_t sandboxes;
    int64_t overcommit;
    uint64_t memory_bytes;
};

/* Adds all or none. Fails on a name that is taken, or beyond the quota, which may be NULL. */
int registry_add(struct registry *registry, struct sandbox *const *sandboxes, int count,
                 const struct quota *quota, struct error *err);

/* Marks a paused one as resuming, if the quota has room for it. */
int registry_revive(struct registry *registry, struct sandbox *sandbox, const struct quota *quota,
                    struct error *err);

/* How many more of this size the quota has room for. */
int64_t registry_room(struct registry *registry, uint64_t memory_bytes, const struct quota *quota);

/* False if it was not there. */
bool registry_remove(struct registry *registry, struct sandbox *sandbox);

/* `reference` is an id, a name, or a unique prefix of an id of at least six characters. */
struct sandbox *registry_find(struct registry *registry, const char *reference, struct error *err);

/* By an id or a name alone; NULL if there is none. */
struct sandbox *registry_find_exact(struct registry *registry, const char *reference);

/* In the order that they were added. */
GPtrArray *registry_list(struct registry *registry);
