/*
 * etcd, through its JSON gateway. Keys are relative to the cluster's prefix, and values are JSON
 * objects, sealed under the cluster key. Any thread may call. A call that fails with
 * ERROR_UNAVAILABLE may still have taken effect.
 */
#pragma once

#include "cluster/keys.h"
#include "config/config.h"

struct etcd;

/* Borrows both. Contacts nobody. */
struct etcd *etcd_new(const struct config_cluster *config, const struct keys *keys);
void etcd_free(struct etcd *etcd);

/* This host's address on the way to etcd. Free with g_free. */
char *etcd_local_address(struct etcd *etcd, struct error *err);

/* An entry is {key, value, revision, created, lease}. A missing one is {}, with revision 0. */
json_t *etcd_get(struct etcd *etcd, const char *key, struct error *err);

static inline json_t *etcd_value(const json_t *entry)
{
    return json_object_get(entry, "value");
}

struct etcd_range {
    const char *prefix;
    int64_t after;    /* only what has changed since this revision */
    size_t most;      /* 0 for all */
    int64_t revision; /* out: that of the whole listing */
};

/* The entries, or their values alone, in the order of their keys. */
json_t *etcd_list(struct etcd *etcd, struct etcd_range *range, struct error *err);
json_t *etcd_values(struct etcd *etcd, const char *prefix, struct error *err);

/* `lease` may be 0. */
int etcd_put(struct etcd *etcd, const char *key, const json_t *value, int64_t lease,
             struct error *err);
int etcd_delete(struct etcd *etcd, const char *key, struct error *err);

/* A transaction is built up, and then committed: 1 if all of its conditions held, or 0. */
json_t *etcd_begin(void);
void etcd_if_revision(const struct etcd *etcd, json_t *txn, const char *key, int64_t revision);
void etcd_if_created(const struct etcd *etcd, json_t *txn, const char *key, int64_t revision);
void etcd_if_present(const struct etcd *etcd, json_t *txn, const char *key);
void etcd_then_put(const struct etcd *etcd, json_t *txn, const char *key, const json_t *value,
                   int64_t lease);
void etcd_then_delete(const struct etcd *etcd, json_t *txn, const char *key);
int etcd_commit(struct etcd *etcd, const json_t *txn, struct error *err);

/* Puts it unless the key is there: 1 if it did, or 0. */
int etcd_add(struct etcd *etcd, const char *key, const json_t *value, int64_t lease,
             struct error *err);

int64_t etcd_grant(struct etcd *etcd, int64_t ttl_ms, struct error *err);
int etcd_revoke(struct etcd *etcd, int64_t lease, struct error *err);

/* 1 if it was renewed, and 0 if it has expired. */
int etcd_renew(struct etcd *etcd, int64_t lease, struct error *err);
