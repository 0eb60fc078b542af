#include "cluster/records.h"

#include "cluster/membership.h"
#include "cluster/pins.h"

#define NAMES "names/"

enum { LISTING_TRIES = 3 };

json_t *records_row(const json_t *entry)
{
    return json_object_get(etcd_value(entry), "row");
}

bool records_is(const json_t *entry, enum sandbox_state state)
{
    return g_strcmp0(json_get_text(records_row(entry), "state"), sandbox_state_name(state)) == 0;
}

bool records_is_ours(const struct cluster *cluster, const json_t *entry)
{
    return membership_is_self(cluster, etcd_value(entry));
}

struct sandbox *records_sandbox(const struct cluster *cluster, const json_t *entry,
                                struct error *err)
{
    struct sandbox *sandbox =
        sandbox_from_row(records_row(entry), cluster->host->config.network, err);

    if (sandbox)
        sandbox_set_node(sandbox, json_get_text(etcd_value(entry), "node"));
    return sandbox;
}

static json_t *get(struct cluster *cluster, const char *prefix, const char *name, struct error *err)
{
    g_autofree char *key = g_strconcat(prefix, name, NULL);

    return etcd_get(cluster->etcd, key, err);
}

json_t *records_get(struct cluster *cluster, const char *id, struct error *err)
{
    return get(cluster, SANDBOXES, id, err);
}

json_t *records_find(struct cluster *cluster, const char *reference, struct error *err)
{
    g_autofree char *prefix = g_strconcat(SANDBOXES, reference, NULL);
    size_t length = strlen(reference);
    AUTO_JSON *exact =
        length == SANDBOX_ID_LENGTH ? records_get(cluster, reference, err) : json_object();

    if (!exact || etcd_value(exact))
        return TAKE(exact);

    AUTO_JSON *named = get(cluster, NAMES, reference, err);
    const char *id = json_get_text(etcd_value(named), "id");
    if (id)
        return records_get(cluster, id, err);
    if (!named || length < SANDBOX_MIN_PREFIX || length >= SANDBOX_ID_LENGTH)
        return TAKE(named);

    AUTO_JSON *matches =
        etcd_list(cluster->etcd, &(struct etcd_range){ .prefix = prefix, .most = 2 }, err);
    if (json_array_size(matches) > 1)
        error_set(err, ERROR_INVALID, "several sandboxes have an id that starts with '%s'",
                  reference);
    if (!matches || json_array_size(matches) > 1)
        return NULL;
    return json_array_size(matches) ? json_incref(json_array_get(matches, 0)) : json_object();
}

int records_check_name(struct cluster *cluster, const char *name, const char *id, struct error *err)
{
    AUTO_JSON *named = get(cluster, NAMES, name, err);
    const char *owner = json_get_text(etcd_value(named), "id");

    if (owner && g_strcmp0(owner, id) != 0)
        return error_set(err, ERROR_CONFLICT,
                         "the name '%s' is taken by sandbox %s; remove that, or choose another",
                         name, owner);
    return named ? 0 : -1;
}

/* Replaces the entry by `record`, or deletes it, and keeps the key of its name in step. */
static json_t *change(struct cluster *cluster, const char *id, const json_t *entry,
                      const json_t *record)
{
    const struct etcd *etcd = cluster->etcd;
    const char *had = json_get_text(records_row(entry), "name");
    const char *has = json_get_text(json_object_get(record, "row"), "name");
    g_autofree char *key = g_strconcat(SANDBOXES, id, NULL);
    g_autofree char *old_name = g_strconcat(NAMES, had, NULL);
    g_autofree char *new_name = g_strconcat(NAMES, has, NULL);
    AUTO_JSON *pointer = json_pack("{s:s}", "id", id);
    json_t *txn = etcd_begin();

    etcd_if_revision(etcd, txn, key, json_get_int(entry, "revision"));
    if (record)
        etcd_then_put(etcd, txn, key, record, 0);
    else
        etcd_then_delete(etcd, txn, key);
    if (had && g_strcmp0(had, has) != 0)
        etcd_then_delete(etcd, txn, old_name);
    if (has && g_strcmp0(had, has) != 0) {
        etcd_if_revision(etcd, txn, new_name, 0);
        etcd_then_put(etcd, txn, new_name, pointer, 0);
    }
    return txn;
}

int records_write(struct cluster *cluster, const char *id, const json_t *entry, const json_t *row,
                  struct error *err)
{
    const char *manifest = json_get_text(row, "manifest");
    bool same_state =
        manifest && g_strcmp0(manifest, json_get_text(records_row(entry), "manifest")) == 0;
    struct digest cpu = machine_host_cpu();
    AUTO_JSON *record =
        row ? json_pack("{s:s, s:s, s:s?, s:O}", "node", cluster->node, "home", cluster->home.hex,
                        "host_cpu",
                        same_state ? json_get_text(etcd_value(entry), "host_cpu") : cpu.hex, "row",
                        row)
            : NULL;

    if (manifest && !same_state && store_publish(cluster->host->store, manifest, err) < 0)
        return -1;

    AUTO_JSON *txn = change(cluster, id, entry, record);
    if (manifest && !same_state)
        pin_guard(cluster, txn);
    return etcd_commit(cluster->etcd, txn, err);
}

/* One that was bound to a client is not missed by anybody. */
static json_t *disown(struct cluster *cluster, const json_t *entry, const char *why)
{
    AUTO_JSON *record = json_deep_copy(etcd_value(entry));
    json_t *row = json_object_get(record, "row");

    json_object_del(record, "home");
    if (records_is(entry, SANDBOX_RUNNING))
        json_object_update_new(row,
                               json_pack("{s:s, s:o, s:s, s:I}", "state",
                                         sandbox_state_name(SANDBOX_FAILED), "reason",
                                         json_sprintf("it was lost with node %s, which %s",
                                                      json_get_text(record, "node"), why),
                                         "token", "", "expires_ms",
                                         (json_int_t)clock_wall_ms() + SANDBOX_FAILED_KEEP_MS));
    return change(cluster, json_get_text(row, "id"), entry,
                  json_get_int(row, "bound") ? NULL : record);
}

int records_let_go(struct cluster *cluster, const json_t *entry, struct error *err)
{
    AUTO_JSON *txn = disown(cluster, entry, "no longer has it");

    return etcd_commit(cluster->etcd, txn, err);
}

static bool holds(const json_t *node, const json_t *entry)
{
    return node &&
           g_strcmp0(json_get_text(node, "home"), json_get_text(etcd_value(entry), "home")) == 0;
}

json_t *records_owner(struct cluster *cluster, const json_t *entry, struct error *err)
{
    if (!json_get_text(etcd_value(entry), "home"))
        return json_null();

    g_autofree char *key = g_strconcat(NODES, json_get_text(etcd_value(entry), "node"), NULL);
    AUTO_JSON *node = etcd_get(cluster->etcd, key, err);
    if (!node || holds(etcd_value(node), entry))
        return json_incref(etcd_value(node));

    /* Only while it is still away: once back, it may have thawed the sandbox. */
    AUTO_JSON *txn = disown(cluster, entry, "stopped answering");
    etcd_if_created(cluster->etcd, txn, key, json_get_int(node, "created"));
    return etcd_commit(cluster->etcd, txn, err) < 0 ? NULL : json_false();
}

/* Returns how many entries are outdated now. */
static int disown_lost(struct cluster *cluster, const json_t *entries, struct error *err)
{
    AUTO_JSON *nodes = membership_list(cluster, err);
    AUTO_JSON *homes = json_object();
    int outdated = 0;

    if (!nodes)
        return -1;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        json_object_set_new(homes, json_get_text(json_array_get(nodes, i), "home"), json_true());
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *home = json_get_text(etcd_value(entry), "home");

        if (!home || json_object_get(homes, home))
            continue;

        AUTO_JSON *holder = records_owner(cluster, entry, err);
        if (!holder)
            return -1;
        outdated += json_is_false(holder);
    }
    return outdated;
}

json_t *records_list(struct cluster *cluster, struct error *err)
{
    for (int try = 1;; try++) {
        AUTO_JSON *entries =
            etcd_list(cluster->etcd, &(struct etcd_range){ .prefix = SANDBOXES }, err);
        int outdated = entries ? disown_lost(cluster, entries, err) : -1;

        if (outdated <= 0 || try == LISTING_TRIES)
            return outdated < 0 ? NULL : TAKE(entries);
    }
}
