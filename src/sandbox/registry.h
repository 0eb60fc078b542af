/* The sandboxes that exist, by id and by name. Any thread may call. Results are new references. */
#pragma once

#include "sandbox/sandbox.h"

struct registry;

struct registry *registry_new(void);
void registry_free(struct registry *registry);

/* Adds all or none. Fails on a name that is taken, or if more than `limit` would then be live. */
int registry_add(struct registry *registry, struct sandbox *const *sandboxes, int count,
                 int64_t limit, struct error *err);

/* Whether one more may be live, for a resume. */
int registry_check_room(struct registry *registry, int64_t limit, struct error *err);

/* False if it was not there. */
bool registry_remove(struct registry *registry, struct sandbox *sandbox);

/* `reference` is an id, a name, or a unique prefix of an id of at least six characters. */
struct sandbox *registry_find(struct registry *registry, const char *reference, struct error *err);

/* In the order that they were added. */
GPtrArray *registry_list(struct registry *registry);
