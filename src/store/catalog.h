/*
 * The SQLite catalog. A row travels as a JSON object with a member for each column; the schema
 * is in catalog.c. Any thread may call, and each call is one transaction.
 */
#pragma once

#include "base/json.h"

enum catalog_table {
    CATALOG_SETTINGS,
    CATALOG_KERNELS,
    CATALOG_IMAGES,
    CATALOG_SANDBOXES,
    CATALOG_SNAPSHOTS,
    CATALOG_BOOT_SNAPSHOTS,
    CATALOG_POOLS,
    CATALOG_CREDENTIALS,
    CATALOG_REPLIES,
    CATALOG_UI_SESSIONS,
    CATALOG_VOLUMES,
    CATALOG_KEYS,
    CATALOG_WEBHOOKS,
    CATALOG_CURSORS, /* how far this home has delivered its events to each webhook */
};

/* Keys in CATALOG_SETTINGS. For the last two, see store/authorities.h. */
#define CATALOG_DEFAULT_KERNEL "default_kernel"
#define CATALOG_AUTHORITY "authority"
#define CATALOG_API_AUTHORITY "api_authority"

struct catalog;

/*
 * The backend for the rows that a cluster shares: snapshots, images, volumes, kernels, API keys,
 * webhooks, the console's sessions and the settings above. The catalog_* functions forward to it.
 */
struct catalog_backend {
    int (*put)(struct catalog_backend *backend, enum catalog_table table, const json_t *row,
               bool replace, struct error *err);
    int (*replace)(struct catalog_backend *backend, enum catalog_table table, const json_t *row,
                   const json_t *old, struct error *err);
    int (*remove)(struct catalog_backend *backend, enum catalog_table table, const char *key,
                  struct error *err);

    /* These return an array of the row that has `key`, or of all whose keys start with `prefix`. */
    json_t *(*select)(struct catalog_backend *backend, enum catalog_table table, const char *key,
                      struct error *err);
    json_t *(*list)(struct catalog_backend *backend, enum catalog_table table, const char *prefix,
                    struct error *err);
};

/* Creates or migrates the catalog. A format that this ramet does not read is refused untouched. */
struct catalog *catalog_open(int home_dir, struct error *err);
void catalog_close(struct catalog *catalog);

/* Call before any other thread uses the catalog. */
void catalog_set_backend(struct catalog *catalog, struct catalog_backend *backend);

const char *catalog_table_name(enum catalog_table table);

/*
 * Durably stores a row that the caller has found missing. Fails with ERROR_EXISTS if another node
 * stored the row first.
 */
int catalog_add(struct catalog *catalog, enum catalog_table table, const json_t *row,
                struct error *err);

/*
 * Durably stores a row that the caller has read as `old`, under a lock of its own. Fails with
 * ERROR_CONFLICT if another node has changed the row since.
 */
int catalog_replace(struct catalog *catalog, enum catalog_table table, const json_t *row,
                    const json_t *old, struct error *err);

/* Inserts or replaces a row. Without `durable`, a change survives a crash but not a power cut. */
int catalog_put(struct catalog *catalog, enum catalog_table table, const json_t *row, bool durable,
                struct error *err);
int catalog_delete(struct catalog *catalog, enum catalog_table table, const char *key, bool durable,
                   struct error *err);

/* Sets one column of a row in this home's own database, not durably. The row may be missing. */
int catalog_set(struct catalog *catalog, enum catalog_table table, const char *key,
                const char *column, json_t *value, struct error *err);

/* Deletes the rows whose `expires_ms` has come. */
int catalog_expire(struct catalog *catalog, enum catalog_table table, int64_t now_ms,
                   struct error *err);

/* ERROR_NOT_FOUND if there is no such row. */
json_t *catalog_get(struct catalog *catalog, enum catalog_table table, const char *key,
                    struct error *err);
json_t *catalog_list(struct catalog *catalog, enum catalog_table table, struct error *err);

/* Lists the rows in this home's own database, even for a table that a cluster shares. */
json_t *catalog_list_own(struct catalog *catalog, enum catalog_table table, struct error *err);

/* Lists the rows whose key starts with `prefix`, which is ASCII. */
json_t *catalog_list_prefixed(struct catalog *catalog, enum catalog_table table, const char *prefix,
                              struct error *err);

/* As catalog_list_own, but lists only the key and the manifest, of the rows that have one. */
json_t *catalog_list_manifests(struct catalog *catalog, enum catalog_table table,
                               struct error *err);
