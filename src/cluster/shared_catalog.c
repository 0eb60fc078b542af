#include "cluster/shared_catalog.h"

#include "base/log.h"
#include "cluster/pins.h"
#include "cluster/publish.h"
#include "store/manifest.h"

static char *key_of(enum catalog_table table, const char *name)
{
    return g_strconcat(catalog_table_name(table), "/", name, NULL);
}

static int publish_data(struct cluster *cluster, enum catalog_table table, const json_t *row,
                        struct error *err)
{
    if (table == CATALOG_SETTINGS || table == CATALOG_KEYS || table == CATALOG_WEBHOOKS ||
        table == CATALOG_UI_SESSIONS)
        return 0;
    if (table == CATALOG_SNAPSHOTS)
        return publish(cluster, STORED_MANIFEST, json_get_text(row, "manifest"), err);
    if (json_get_text(row, "modules_digest") &&
        publish(cluster, STORED_IMAGE, json_get_text(row, "modules_digest"), err) < 0)
        return -1;
    return publish(cluster, table == CATALOG_KERNELS ? STORED_KERNEL : STORED_IMAGE,
                   json_get_text(row, "digest"), err);
}

static int changed_elsewhere(const json_t *row, struct error *err)
{
    return error_set(err, ERROR_CONFLICT, "'%s' has just been changed through another node",
                     json_get_text(row, "name"));
}

enum { ANY_REVISION = -1, NO_ROW = 0 };

static int put_at(struct cluster *cluster, enum catalog_table table, const json_t *row,
                  int64_t revision, struct error *err)
{
    g_autofree char *key = key_of(table, json_get_text(row, "name"));
    AUTO_JSON *txn = etcd_begin();

    PIN_SCOPE(cluster);
    if (publish_data(cluster, table, row, err) < 0)
        return -1;
    pin_guard(cluster, txn);
    if (revision != ANY_REVISION)
        etcd_if_revision(cluster->etcd, txn, key, revision);
    etcd_then_put(cluster->etcd, txn, key, row, 0);

    int done = etcd_commit(cluster->etcd, txn, err);
    AUTO_JSON *other = done == 0 ? etcd_get(cluster->etcd, key, err) : NULL;
    if (done > 0 || json_equal(etcd_value(other), row))
        return 0;
    if (!other)
        return -1;
    if (revision > NO_ROW && json_get_int(other, "revision") != revision)
        return changed_elsewhere(row, err);
    if (revision == NO_ROW && etcd_value(other))
        return error_set(err, ERROR_EXISTS,
                         "the name '%s' has just been taken through another node",
                         json_get_text(row, "name"));
    return error_set(err, ERROR_UNAVAILABLE, "node %s lost its lease meanwhile", cluster->node);
}

static int put(struct catalog_backend *backend, enum catalog_table table, const json_t *row,
               bool replace, struct error *err)
{
    return put_at(CLUSTER_OF(backend, backend), table, row, replace ? ANY_REVISION : NO_ROW, err);
}

static int replace_row(struct catalog_backend *backend, enum catalog_table table, const json_t *row,
                       const json_t *old, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend, backend);
    g_autofree char *key = key_of(table, json_get_text(row, "name"));

    /* A change of the cluster key gives the same row a new revision. */
    for (int try = 0;; try++) {
        AUTO_JSON *entry = etcd_get(cluster->etcd, key, err);

        if (!entry)
            return -1;
        if (!json_equal(etcd_value(entry), old))
            return changed_elsewhere(row, err);

        int result = put_at(cluster, table, row, json_get_int(entry, "revision"), err);
        if (result == 0 || err->kind != ERROR_CONFLICT || try > 0)
            return result;
    }
}

static int remove_row(struct catalog_backend *backend, enum catalog_table table, const char *name,
                      struct error *err)
{
    g_autofree char *key = key_of(table, name);

    return etcd_delete(CLUSTER_OF(backend, backend)->etcd, key, err);
}

static json_t *select_rows(struct catalog_backend *backend, enum catalog_table table,
                           const char *name, struct error *err)
{
    struct etcd *etcd = CLUSTER_OF(backend, backend)->etcd;
    g_autofree char *key = key_of(table, name);
    AUTO_JSON *entry = etcd_get(etcd, key, err);
    return entry ? json_pack("[O*]", etcd_value(entry)) : NULL;
}

static json_t *list_rows(struct catalog_backend *backend, enum catalog_table table,
                         const char *prefix, struct error *err)
{
    g_autofree char *key = key_of(table, prefix);

    return etcd_values(CLUSTER_OF(backend, backend)->etcd, key, err);
}

void shared_catalog_attach(struct cluster *cluster)
{
    cluster->backend = (struct catalog_backend){ .put = put,
                                                 .replace = replace_row,
                                                 .remove = remove_row,
                                                 .select = select_rows,
                                                 .list = list_rows };
    catalog_set_backend(cluster->artifacts->catalog, &cluster->backend);
}

/* Gives a snapshot's manifest an id under the cluster's key for manifests, and updates `row`. */
static int rename_manifest(struct store *store, json_t *row, struct error *err)
{
    AUTO(manifest_freep)
    struct manifest *manifest = manifest_get(store, json_get_text(row, "manifest"), NULL, err);
    struct digest id;

    if (!manifest || manifest_put(store, manifest, false, &id, err) < 0)
        return -1;
    return json_object_set_new(row, "manifest", json_string(id.hex));
}

static int offer(struct cluster *cluster, enum catalog_table table, json_t *row, struct error *err)
{
    const char *name = json_get_text(row, "name");
    AUTO_JSON *taken = select_rows(&cluster->backend, table, name, err);

    if (!taken)
        return -1;
    if (json_array_size(taken) == 0 &&
        (table != CATALOG_SNAPSHOTS || rename_manifest(cluster->artifacts->store, row, err) == 0) &&
        put(&cluster->backend, table, row, false, err) == 0)
        return 0;
    if (json_array_size(taken) > 0)
        log_info("the cluster already has '%s' among its %s; this home's own is kept aside", name,
                 catalog_table_name(table));
    else if (err->kind == ERROR_UNAVAILABLE)
        return -1;
    else
        log_warn("'%s' among this home's %s is kept aside: %s", name, catalog_table_name(table),
                 err->message);
    return 0;
}

int shared_catalog_offer_own(struct cluster *cluster, struct error *err)
{
    static const enum catalog_table tables[] = { CATALOG_KERNELS, CATALOG_SETTINGS,
                                                 CATALOG_IMAGES,  CATALOG_SNAPSHOTS,
                                                 CATALOG_VOLUMES, CATALOG_KEYS,
                                                 CATALOG_WEBHOOKS };

    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        AUTO_JSON *rows = catalog_list_own(cluster->artifacts->catalog, tables[i], err);
        json_t *row;
        size_t j;

        if (!rows)
            return -1;
        json_array_foreach (rows, j, row)
            if ((tables[i] != CATALOG_SETTINGS ||
                 strcmp(json_get_text(row, "name"), CATALOG_DEFAULT_KERNEL) == 0) &&
                offer(cluster, tables[i], row, err) < 0)
                return -1;
    }
    return 0;
}
