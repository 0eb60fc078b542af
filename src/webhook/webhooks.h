/*
 * The webhooks in the catalog, which a cluster shares. A `caller` is a tenant's key, or NULL for
 * the administrator, who sees all webhooks. Any thread may call.
 */
#pragma once

#include "artifacts/api_keys.h"

enum { WEBHOOKS_PER_KEY = 32 };

/* A view of a row of CATALOG_WEBHOOKS, which owns the pointers. */
struct webhook {
    const char *id;
    const char *tenant; /* NULL for the administrator, as is the next */
    const char *key_id;
    const char *name;
    const char *url;
    const char *secret;
    json_t *types; /* of the events that it wants, as E2B names them */
    bool enabled;
    int64_t created_ms;
    int64_t enabled_ms; /* it gets no earlier event */
};

struct webhook webhook_of(const json_t *row);

/* E2B's description. It has no secret. */
json_t *webhook_describe(const json_t *row);

/* These two take E2B's body, and return the new row. They may block to resolve the URL's name. */
json_t *webhooks_create(struct artifacts *artifacts, const struct api_key *caller,
                        const json_t *body, struct error *err);
json_t *webhooks_update(struct artifacts *artifacts, const struct api_key *caller,
                        const char *reference, const json_t *body, struct error *err);

/* Returns the rows, oldest first. */
json_t *webhooks_list(struct artifacts *artifacts, const struct api_key *caller, struct error *err);

/* `reference` is an id, or a name that only one has. The administrator may write KEY/NAME. */
json_t *webhooks_find(struct artifacts *artifacts, const struct api_key *caller,
                      const char *reference, struct error *err);
int webhooks_remove(struct artifacts *artifacts, const struct api_key *caller,
                    const char *reference, struct error *err);

/* Removes the webhooks of a key that has been removed. */
int webhooks_remove_all(struct artifacts *artifacts, const struct api_key *key, struct error *err);

/*
 * Sets `*out` to the webhook's key, or to NULL for the administrator. If that key has been removed,
 * removes the webhook too, and fails with ERROR_NOT_FOUND.
 */
int webhooks_find_key(struct artifacts *artifacts, const struct webhook *webhook,
                      struct api_key **out, struct error *err);
