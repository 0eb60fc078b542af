/*
 * etcd, through its JSON gateway. Keys are relative to the cluster's prefix, and values are JSON
 * objects, sealed under the cluster key. Every write checks that its key is still the current one.
 * Any thread may call. A call that fails with ERROR_UNAVAILABLE may still have taken effect.
 */
#pragma once

#include "cluster/keyring.h"
#include "config/config.h"

struct etcd;

/* Borrows `config` and `keyring`. Makes no connection yet. */
struct etcd *etcd_new(const struct config_cluster *config, struct keyring *keyring);
void etcd_free(struct etcd *etcd);

/* The local address of this host's connection to etcd. Free with g_free. */
char *etcd_local_address(struct etcd *etcd, struct error *err);

/* Brings the keyring up to date. Returns 1, or 0 if etcd has no such cluster. */
int etcd_read_identity(struct etcd *etcd, struct error *err);

/*
 * Stores `changed` if the record is still at changed->revision, and brings the keyring up to date.
 * Returns what etcd_commit does.
 */
int etcd_write_identity(struct etcd *etcd, const struct identity *changed, struct error *err);

/* Seals under the current key each value that is under the previous one. */
int etcd_reseal(struct etcd *etcd, struct error *err);

/* Has etcd forget the earlier values of all its keys. Returns 1, or 0 if this user may not. */
int etcd_compact(struct etcd *etcd, struct error *err);

/* Returns the entry {key, value, revision, created, lease}, or {} if the key is missing. */
json_t *etcd_get(struct etcd *etcd, const char *key, struct error *err);

/*
 * As etcd_get, but a value that has a lease and does not open is no failure: its entry has no
 * `value`. A node of format 1 that has missed a change of the key writes such values.
 */
json_t *etcd_get_lenient(struct etcd *etcd, const char *key, struct error *err);

static inline json_t *etcd_value(const json_t *entry)
{
    return json_object_get(entry, "value");
}

struct etcd_range {
    const char *prefix;
    int64_t after;    /* only what has changed since this revision */
    size_t most;      /* 0 for all */
    bool lenient;     /* as in etcd_get_lenient */
    int64_t revision; /* out: the revision at which the listing was read */
};

/* These return the entries, or their values alone, in the order of their keys. */
json_t *etcd_list(struct etcd *etcd, struct etcd_range *range, struct error *err);
json_t *etcd_list_values(struct etcd *etcd, struct etcd_range *range, struct error *err);
json_t *etcd_values(struct etcd *etcd, const char *prefix, struct error *err);

/*
 * Returns the values that `key` has had since the revision `*revision`, oldest first, and advances
 * `*revision`. ERROR_NOT_FOUND if etcd has forgotten them. The key is never to be deleted.
 */
json_t *etcd_history(struct etcd *etcd, const char *key, int64_t *revision, struct error *err);

/* With a `lease` of 0 the key never expires. */
int etcd_put(struct etcd *etcd, const char *key, const json_t *value, int64_t lease,
             struct error *err);
int etcd_delete(struct etcd *etcd, const char *key, struct error *err);

/*
 * etcd_begin starts a transaction, and the next functions add conditions and actions to it.
 * etcd_commit returns 1 if all conditions were true and the actions were taken, and 0 if not.
 */
json_t *etcd_begin(void);
void etcd_if_revision(const struct etcd *etcd, json_t *txn, const char *key, int64_t revision);
void etcd_if_created(const struct etcd *etcd, json_t *txn, const char *key, int64_t revision);
void etcd_if_present(const struct etcd *etcd, json_t *txn, const char *key);
void etcd_then_put(const struct etcd *etcd, json_t *txn, const char *key, const json_t *value,
                   int64_t lease);
void etcd_then_delete(const struct etcd *etcd, json_t *txn, const char *key);
int etcd_commit(struct etcd *etcd, const json_t *txn, struct error *err);

/* Puts `value` unless the key exists. Returns 1 if the value was put, and 0 if not. */
int etcd_add(struct etcd *etcd, const char *key, const json_t *value, int64_t lease,
             struct error *err);

int64_t etcd_grant(struct etcd *etcd, int64_t ttl_ms, struct error *err);
int etcd_revoke(struct etcd *etcd, int64_t lease, struct error *err);

/* Returns 1 if the lease was renewed, and 0 if it has expired. */
int etcd_renew(struct etcd *etcd, int64_t lease, struct error *err);
