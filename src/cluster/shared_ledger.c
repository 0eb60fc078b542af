#include "cluster/shared_ledger.h"

#include "base/log.h"
#include "cluster/membership.h"

/* A claim ends with its node's lease. This bounds one whose release has failed. */
enum { CLAIM_LIFE_MS = 2 * 3600 * 1000 };

static char *key_of(const char *tenant, const char *id)
{
    return g_strconcat("usage/", tenant, "/", id, NULL);
}

static int put_claim(struct cluster *cluster, const char *key, json_t *usage, struct error *err)
{
    int64_t lease = membership_lease(cluster);
    AUTO_JSON *value = json_copy(usage);

    json_object_set_new(value, "claimed_until_ms", json_integer(clock_wall_ms() + CLAIM_LIFE_MS));
    return membership_check(cluster, err) < 0 ? -1
                                              : etcd_put(cluster->etcd, key, value, lease, err);
}

/* etcd orders the claims, by the revisions at which they were created. */
static json_t *claim(struct quota_ledger *ledger, const char *tenant, const char *id, json_t *usage,
                     struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(ledger, ledger);
    g_autofree char *prefix = key_of(tenant, "");
    g_autofree char *own = key_of(tenant, id);
    AUTO_JSON *entries =
        id && put_claim(cluster, own, usage, err) < 0
            ? NULL
            : etcd_list(cluster->etcd, &(struct etcd_range){ .prefix = prefix }, err);
    json_t *usages = entries ? json_array() : NULL;
    int64_t own_revision = INT64_MAX;
    const json_t *entry;
    size_t i;

    json_array_foreach (entries, i, entry)
        if (strcmp(json_get_text(entry, "key"), own) == 0)
            own_revision = json_get_int(entry, "created");
    json_array_foreach (entries, i, entry) {
        int64_t until_ms = json_get_int(etcd_value(entry), "claimed_until_ms");

        if (!until_ms ||
            (json_get_int(entry, "created") < own_revision && until_ms > clock_wall_ms()))
            json_array_append(usages, etcd_value(entry));
    }
    return usages;
}

static void release(struct quota_ledger *ledger, const char *tenant, const char *id)
{
    g_autofree char *key = key_of(tenant, id);
    struct error err;

    if (etcd_delete(CLUSTER_OF(ledger, ledger)->etcd, key, &err) < 0)
        log_warn("release a claim of the key '%s': %s", tenant, err.message);
}

void shared_ledger_attach(struct cluster *cluster)
{
    cluster->ledger = (struct quota_ledger){ claim, release };
    cluster->artifacts->ledger = &cluster->ledger;
}

void shared_ledger_then_count(const struct etcd *etcd, json_t *txn,
                              const struct sandbox_record *record, bool stays)
{
    if (!record->tenant)
        return;

    g_autofree char *key = key_of(record->tenant, record->id);
    AUTO_JSON *usage = sandbox_record_usage(record);
    if (stays)
        etcd_then_put(etcd, txn, key, usage, 0);
    else
        etcd_then_delete(etcd, txn, key);
}
