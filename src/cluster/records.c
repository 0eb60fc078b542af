#include "cluster/records.h"

#include "base/tenant.h"
#include "cluster/pins.h"
#include "cluster/shared_ledger.h"

#define NAMES "names/"

enum { LISTING_TRIES = 3 };

void cluster_record_clear(struct cluster_record *record)
{
    sandbox_record_clear(&record->sandbox);
    json_decref(record->stored);
    *record = (struct cluster_record){ 0 };
}

/* In etcd a record is {node, home, row} and the requirements, where `row` is the catalog's. */
json_t *cluster_record_encode(const struct cluster_record *record)
{
    json_t *value = record->stored ? json_deep_copy(record->stored) : json_pack("{s:{}}", "row");

    json_object_update_new(json_object_get(value, "row"), sandbox_record_to_row(&record->sandbox));
    json_object_del(value, "home");
    json_object_update_new(value, json_pack("{s:s?, s:s*}", "node", record->sandbox.node, "home",
                                            digest_text_or_null(&record->owner)));
    requirements_to_json(&record->memory, value);
    return value;
}

int cluster_record_decode(const json_t *entry, struct cluster_record *out, struct error *err)
{
    const json_t *value = etcd_value(entry);

    cluster_record_clear(out);
    if (!value)
        return entry ? 0 : -1;

    out->usable = sandbox_record_from_row(json_object_get(value, "row"), &out->sandbox, err) == 0;
    if (!out->sandbox.id[0])
        return error_wrap(err, "%s in etcd", json_get_text(entry, "key"));
    out->sandbox.node = g_strdup(json_get_text(value, "node"));
    out->owner = digest_from_text(json_get_text(value, "home"));
    out->memory = requirements_from_json(value);
    out->stored = json_incref((json_t *)value);
    out->revision = json_get_int(entry, "revision");
    return 1;
}

int cluster_record_check_usable(const struct cluster_record *record, struct error *err)
{
    if (record->usable)
        return 0;
    return error_set(
        err, ERROR_UNSUPPORTED,
        "this ramet cannot read the spec of sandbox %s, which node %s stored; upgrade ramet",
        record->sandbox.id, record->sandbox.node);
}

bool records_is_ours(const struct cluster *cluster, const struct cluster_record *record)
{
    return strcmp(record->owner.hex, cluster->incarnation.hex) == 0;
}

struct placement_request records_placement(const struct cluster_record *record)
{
    const struct sandbox_record *sandbox = &record->sandbox;

    if (!record->usable)
        return (struct placement_request){ 0 };
    return placement_for_saved(&sandbox->spec, sandbox->paused_disk_only ? NULL : &record->memory,
                               sandbox->manifest.hex);
}

static json_t *get(struct cluster *cluster, const char *prefix, const char *name, struct error *err)
{
    g_autofree char *key = g_strconcat(prefix, name, NULL);

    return etcd_get(cluster->etcd, key, err);
}

int records_get(struct cluster *cluster, const char *id, struct cluster_record *out,
                struct error *err)
{
    AUTO_JSON *entry = get(cluster, SANDBOXES, id, err);

    return cluster_record_decode(entry, out, err);
}

/* The prefix is long enough that few records have it, though some may be other tenants'. */
static int find_by_prefix(struct cluster *cluster, const char *reference,
                          struct cluster_record *out, struct error *err)
{
    g_autofree char *prefix = g_strconcat(SANDBOXES, tenant_unqualified(reference), NULL);
    AUTO_JSON *entries = etcd_list(cluster->etcd, &(struct etcd_range){ .prefix = prefix }, err);
    const json_t *match = NULL;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (cluster_record_decode(json_array_get(entries, i), out, err) < 0)
            return -1;
        if (!sandbox_record_has_prefix(&out->sandbox, reference))
            continue;
        if (match)
            return error_set(err, ERROR_INVALID,
                             "several sandboxes have an id that starts with '%s'", reference);
        match = json_array_get(entries, i);
    }
    cluster_record_clear(out);
    return match ? cluster_record_decode(match, out, err) : entries ? 0 : -1;
}

int records_find(struct cluster *cluster, const char *reference, struct cluster_record *out,
                 struct error *err)
{
    const char *given = tenant_unqualified(reference);
    size_t length = strlen(given);
    int found = length == SANDBOX_ID_LENGTH ? records_get(cluster, given, out, err) : 0;

    if (found < 0 || (found && sandbox_record_is_called(&out->sandbox, reference)))
        return found;
    cluster_record_clear(out);

    AUTO_JSON *named = get(cluster, NAMES, reference, err);
    const char *id = json_get_text(etcd_value(named), "id");
    if (!named)
        return -1;
    if (id)
        return records_get(cluster, id, out, err);
    return length < SANDBOX_MIN_PREFIX || length >= SANDBOX_ID_LENGTH
               ? 0
               : find_by_prefix(cluster, reference, out, err);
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

/* A transaction that replaces `old` by `new`, or deletes it, and keeps the keys that follow from it
 * in step. */
static json_t *change(struct cluster *cluster, const struct cluster_record *old,
                      const struct cluster_record *new)
{
    const struct etcd *etcd = cluster->etcd;
    const char *id = new ? new->sandbox.id : old->sandbox.id;
    const char *had = old->sandbox.name;
    const char *has = new ? new->sandbox.name : NULL;
    g_autofree char *key = g_strconcat(SANDBOXES, id, NULL);
    g_autofree char *old_name = g_strconcat(NAMES, had, NULL);
    g_autofree char *new_name = g_strconcat(NAMES, has, NULL);
    AUTO_JSON *value = new ? cluster_record_encode(new) : NULL;
    AUTO_JSON *pointer = json_pack("{s:s}", "id", id);
    AUTO_JSON *token =
        json_pack("{s:s, s:s*, s:s*}", "id", id, "token", new ? new->sandbox.token : NULL, "key_id",
                  new &&new->sandbox.tenant ? new->sandbox.key_id : NULL);
    json_t *txn = etcd_begin();

    etcd_if_revision(etcd, txn, key, old->revision);
    if (new)
        etcd_then_put(etcd, txn, key, value, 0);
    else
        etcd_then_delete(etcd, txn, key);
    if (had && g_strcmp0(had, has) != 0)
        etcd_then_delete(etcd, txn, old_name);
    if (has && g_strcmp0(had, has) != 0) {
        etcd_if_revision(etcd, txn, new_name, 0);
        etcd_then_put(etcd, txn, new_name, pointer, 0);
    }
    if (!new || strcmp(old->sandbox.token, new->sandbox.token) != 0 ||
        strcmp(old->sandbox.key_id, new->sandbox.key_id) != 0)
        etcd_then_put(etcd, txn, TOKEN_CHANGE, token, 0);
    shared_ledger_then_count(etcd, txn, new ? &new->sandbox : &old->sandbox, new);
    return txn;
}

static struct requirements requirements_in(struct cluster *cluster, const char *id)
{
    struct error ignored; /* the node that resumes the sandbox reports a damaged manifest */
    AUTO(manifest_freep)
    struct manifest *manifest =
        id ? manifest_get(cluster->artifacts->store, id, NULL, &ignored) : NULL;

    return manifest ? requirements_of(&manifest->memory) : (struct requirements){ 0 };
}

int records_write(struct cluster *cluster, const struct cluster_record *old,
                  const struct sandbox_record *sandbox, struct error *err)
{
    const char *manifest = sandbox ? digest_text_or_null(&sandbox->manifest) : NULL;
    bool same_manifest = manifest && strcmp(manifest, old->sandbox.manifest.hex) == 0;
    AUTO(cluster_record_clear)
    struct cluster_record new = { .owner = cluster->incarnation,
                                  .memory = same_manifest ? old->memory
                                                          : requirements_in(cluster, manifest) };

    if (manifest && !same_manifest && store_publish(cluster->artifacts->store, manifest, err) < 0)
        return -1;
    if (sandbox) {
        sandbox_record_copy(sandbox, &new.sandbox);
        g_free(new.sandbox.node);
        new.sandbox.node = g_strdup(cluster->node);
    }

    AUTO_JSON *txn = change(cluster, old, sandbox ? &new : NULL);
    if (manifest && !same_manifest)
        pin_guard(cluster, txn);
    return etcd_commit(cluster->etcd, txn, err);
}

/*
 * A transaction that leaves a sandbox without an owner. The record of an ephemeral sandbox is
 * deleted instead, since no client will ask for that sandbox.
 */
static json_t *disown(struct cluster *cluster, const struct cluster_record *old, const char *why)
{
    AUTO(cluster_record_clear)
    struct cluster_record new = { .memory = old->memory, .stored = json_incref(old->stored) };
    g_autofree char *reason =
        g_strdup_printf("it was lost with node %s, which %s", old->sandbox.node, why);

    sandbox_record_copy(&old->sandbox, &new.sandbox);
    if (new.sandbox.state == SANDBOX_RUNNING)
        sandbox_record_fail(&new.sandbox, reason);
    return change(cluster, old, new.sandbox.ephemeral ? NULL : &new);
}

int records_disown(struct cluster *cluster, const struct cluster_record *old, struct error *err)
{
    AUTO_JSON *txn = disown(cluster, old, "no longer has it");

    return etcd_commit(cluster->etcd, txn, err);
}

enum owner records_owner(struct cluster *cluster, const struct cluster_record *record,
                         struct node *out, struct error *err)
{
    if (!record->owner.hex[0])
        return OWNER_NONE;

    g_autofree char *key = g_strconcat(NODES, record->sandbox.node, NULL);
    AUTO_JSON *entry = etcd_get_lenient(cluster->etcd, key, err);
    if (!entry)
        return OWNER_FAILED;
    node_from_json(etcd_value(entry), out);
    if (strcmp(out->incarnation.hex, record->owner.hex) == 0)
        return OWNER_FOUND;

    /* The node must still be away at the commit: once back, it may let the sandbox run again. */
    AUTO_JSON *txn = disown(cluster, record, "stopped answering");
    etcd_if_created(cluster->etcd, txn, key, json_get_int(entry, "created"));
    return etcd_commit(cluster->etcd, txn, err) < 0 ? OWNER_FAILED : OWNER_OUTDATED;
}

/* Disowns the sandboxes of nodes that are gone. Returns how many of `records` are outdated now. */
static int disown_lost(struct cluster *cluster, const GArray *records, struct error *err)
{
    g_autoptr(GArray) nodes = membership_list(cluster, err);
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);
    int outdated = 0;

    if (!nodes)
        return -1;
    for (guint i = 0; i < nodes->len; i++)
        g_hash_table_add(present, (char *)node_at(nodes, i)->incarnation.hex);
    for (guint i = 0; i < records->len; i++) {
        const struct cluster_record *record = &g_array_index(records, struct cluster_record, i);
        struct node node;

        if (g_hash_table_contains(present, record->owner.hex))
            continue;

        enum owner owner = records_owner(cluster, record, &node, err);
        if (owner == OWNER_FAILED)
            return -1;
        outdated += owner == OWNER_OUTDATED;
    }
    return outdated;
}

static void clear_item(void *record)
{
    cluster_record_clear(record);
}

GArray *records_read_all(struct cluster *cluster, struct error *err)
{
    AUTO_JSON *entries = etcd_list(cluster->etcd, &(struct etcd_range){ .prefix = SANDBOXES }, err);
    g_autoptr(GArray) records = g_array_new(FALSE, TRUE, sizeof(struct cluster_record));

    g_array_set_clear_func(records, clear_item);
    g_array_set_size(records, (guint)json_array_size(entries));
    for (guint i = 0; i < records->len; i++)
        if (cluster_record_decode(json_array_get(entries, i),
                                  &g_array_index(records, struct cluster_record, i), err) < 0)
            return NULL;
    return entries ? TAKE(records) : NULL;
}

GArray *records_list(struct cluster *cluster, struct error *err)
{
    for (int try = 1;; try++) {
        g_autoptr(GArray) records = records_read_all(cluster, err);
        int outdated = records ? disown_lost(cluster, records, err) : -1;

        if (outdated <= 0 || try == LISTING_TRIES)
            return outdated < 0 ? NULL : TAKE(records);
    }
}

int cluster_list_sandboxes(struct cluster *cluster, GPtrArray *infos, struct error *err)
{
    g_autoptr(GArray) records = records_list(cluster, err);
    g_autoptr(GHashTable) listed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    if (!records)
        return -1;
    for (guint i = 0; i < infos->len; i++) {
        struct sandbox_info *info = infos->pdata[i];

        g_hash_table_insert(listed, g_strdup(info->record.id), info);
    }
    for (guint i = 0; i < records->len; i++) {
        const struct cluster_record *record = &g_array_index(records, struct cluster_record, i);
        struct sandbox_info *own = g_hash_table_lookup(listed, record->sandbox.id);

        /* A lost node that comes back takes its failed sandboxes from whoever has their records. */
        if (own && (own->record.state != SANDBOX_FAILED || records_is_ours(cluster, record)))
            continue;
        if (own)
            g_ptr_array_remove(infos, own);

        if (cluster_record_check_usable(record, err) < 0)
            return -1;

        struct sandbox_info *info = g_new0(struct sandbox_info, 1);
        sandbox_record_copy(&record->sandbox, &info->record);
        g_ptr_array_add(infos, info);
    }
    return 0;
}
