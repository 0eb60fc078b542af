#include "artifacts/snapshots.h"

#include "artifacts/boot_cache.h"
#include "artifacts/key_quota.h"
#include "base/lock.h"
#include "base/tenant.h"
#include "base/text.h"
#include "vm/requirements.h"
#include "vm/snapshot_io.h"

#include <fcntl.h>

#define DEFAULT_TAG ":default"
#define MARK "history"

char *snapshots_plain_name(const char *name)
{
    return g_strndup(name, strlen(name) -
                               (g_str_has_suffix(name, DEFAULT_TAG) ? strlen(DEFAULT_TAG) : 0));
}

bool snapshots_is_cached(const char *name)
{
    return g_str_has_prefix(name, SNAPSHOT_CACHED);
}

char *snapshots_purpose(const char *name)
{
    return g_strconcat("snapshot:", name, NULL);
}

/*
 * A manifest can be replaced and collected between the read of its row and its pin. So the row is
 * read until its manifest is there, or until the row stays the same. A cluster has other copies.
 */
json_t *snapshots_find(struct artifacts *artifacts, const char *name, struct error *err)
{
    g_autofree char *plain = snapshots_plain_name(name);

    for (struct digest gone = { 0 };;) {
        AUTO_JSON *row = catalog_get(artifacts->catalog, CATALOG_SNAPSHOTS, plain, err);
        const json_t *summary = json_object_get(row, "summary");
        const char *id = json_get_text(row, "manifest");

        store_pin(id);
        store_pin(json_get_text(summary, "image_digest"));
        store_pin(json_get_text(summary, "kernel_digest"));
        store_pin(json_get_text(summary, "modules_digest"));
        for (size_t i = 0; i < json_array_size(json_object_get(summary, "mounts")); i++)
            store_pin(
                json_get_text(json_array_get(json_object_get(summary, "mounts"), i), "digest"));
        if (!digest_is_valid(id) || artifacts->store->remote || strcmp(id, gone.hex) == 0 ||
            faccessat(artifacts->home->manifests, id, F_OK, 0) == 0)
            return TAKE(row);
        gone = digest_from_text(id);
    }
}

json_t *snapshots_find_tags(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *rows = catalog_list_prefixed(artifacts->catalog, CATALOG_SNAPSHOTS, name, err);
    json_t *tags = rows ? json_array() : NULL;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        const char *whole = json_get_text(row, "name");

        if (g_str_has_prefix(whole, name) && strcspn(whole, ":") == strlen(name) &&
            !snapshots_is_cached(whole))
            json_array_append(tags, row);
    }
    return tags;
}

int snapshots_check_form(const char *what, const char *name, struct error *err)
{
    g_auto(GStrv) parts = g_strsplit(tenant_unqualified(name), ":", 2);

    if (text_check_long_name(what, parts[0] ? parts[0] : "", SNAPSHOT_NAME_MAX, err) < 0)
        return -1;
    return parts[0] && parts[1] ? text_check_long_name("the tag", parts[1], SNAPSHOT_NAME_MAX, err)
                                : 0;
}

int snapshots_check_name(struct artifacts *artifacts, const struct snapshot_request *request,
                         struct error *err)
{
    g_autofree char *name = snapshots_plain_name(request->name);

    if (!request->cached && snapshots_check_form("the snapshot's name", name, err) < 0)
        return -1;

    AUTO_JSON *image = catalog_get(artifacts->catalog, CATALOG_IMAGES, name, err);
    AUTO_JSON *other = request->replace ? NULL : snapshots_find(artifacts, name, err);
    if (!image && !other && err->kind == ERROR_UNAVAILABLE)
        return -1;
    if (image || strcmp(tenant_unqualified(name), DEFAULT_IMAGE) == 0)
        return error_set(err, ERROR_CONFLICT, "the name '%s' belongs to an image", name);
    if (other)
        return error_set(err, ERROR_CONFLICT,
                         "a snapshot is already named '%s'; choose another name or pass --replace",
                         name);
    return 0;
}

/* The catalog keeps the summary, so that a snapshot with a damaged manifest can still be listed. */
static json_t *summarise(const struct manifest *manifest, uint64_t added)
{
    static const char *const from_spec[] = { "image",         "image_digest", "kernel",
                                             "kernel_digest", "vmm",          "accel",
                                             "cpus",          "memory_bytes", "disk_bytes",
                                             "mounts" };
    g_autofree char *now = text_timestamp(clock_wall_ms());
    json_t *summary =
        json_pack("{s:b, s:s?, s:s, s:i, s:I, s:I, s:I, s:s*}", "memory",
                  manifest_has_memory(manifest), "source", manifest->source, "created_at", now,
                  "format", MANIFEST_FORMAT, "layers", (json_int_t)manifest->layer_count,
                  "memory_used_bytes", (json_int_t)manifest->memory.used_bytes, "added_bytes",
                  (json_int_t)added, "build", manifest->build.id);
    const struct requirements required = requirements_of(&manifest->memory);

    requirements_to_json(&required, summary);
    if (manifest_needs_modules(manifest))
        json_object_set_new(summary, "modules_digest", json_string(manifest->modules.hex));
    if (json_is_object(manifest->network))
        json_object_set(summary, "network", manifest->network);
    for (size_t i = 0; i < COUNT_OF(from_spec); i++)
        json_object_set(summary, from_spec[i], json_object_get(manifest->spec, from_spec[i]));
    return summary;
}

int snapshots_refuse_memory(struct artifacts *artifacts, const struct manifest *manifest,
                            const char *command, struct error *err)
{
    struct error disk;

    if (manifest && err->kind != ERROR_UNAVAILABLE &&
        snapshot_io_check_disk(artifacts->store, manifest, false, &disk) == 0)
        return error_set(
            err, err->kind,
            "%s. Nothing was deleted, and its disk is whole; to boot from that, run: %s",
            err->message, command);
    return error_set(err, err->kind, "%s. Nothing was deleted", err->message);
}

json_t *snapshots_mark(const json_t *row)
{
    return json_object_get(json_object_get(row, "summary"), MARK);
}

json_t *snapshots_describe_row(const json_t *row)
{
    json_t *description = json_pack("{s:O, s:O}", "name", json_object_get(row, "name"), "manifest",
                                    json_object_get(row, "manifest"));

    json_object_update(description, json_object_get(row, "summary"));
    json_object_del(description, SNAPSHOT_LATER_BUILDS);
    json_object_del(description, SNAPSHOT_STORED);
    json_object_del(description, MARK);
    return description;
}

/* Drops the cached memory and the boot snapshots of a snapshot whose row is gone. */
static void release(struct artifacts *artifacts, const json_t *row)
{
    struct error ignored;
    AUTO(manifest_freep)
    struct manifest *manifest =
        manifest_get(artifacts->store, json_get_text(row, "manifest"), NULL, &ignored);

    memory_cache_forget(artifacts->memory_cache, json_get_text(row, "manifest"));
    if (manifest)
        boot_cache_drop_stage(artifacts, manifest);
    artifacts->store->has_garbage = true;
}

/* What a tenant's snapshot has really added would tell it what other tenants have stored. */
static int count_for_tenant(struct store *store, const struct manifest *manifest,
                            uint64_t least_bytes, json_t *summary, struct error *err)
{
    json_t *stored = key_quota_measure(store, manifest, err);

    if (!stored)
        return -1;

    int64_t unmeasured = (int64_t)least_bytes - key_quota_sum(stored);
    g_autofree char *rest = text_random_uuid();
    if (unmeasured > 0)
        json_object_set_new(stored, rest, json_integer(unmeasured));
    json_object_set_new(summary, "added_bytes", json_integer(key_quota_sum(stored)));
    return json_object_set_new(summary, SNAPSHOT_STORED, stored);
}

json_t *snapshots_commit(struct artifacts *artifacts, struct manifest *manifest,
                         const struct snapshot_request *request, uint64_t added, struct error *err)
{
    g_autofree char *name = snapshots_plain_name(request->name);
    g_autofree char *tenant = tenant_of(name);
    g_autofree char *purpose = snapshots_purpose(name);
    AUTO_JSON *summary = summarise(manifest, added);
    AUTO_JSON *row = json_pack("{s:s, s:O}", "name", name, "summary", summary);
    AUTO(key_claim_unrefp) struct key_claim *claim = NULL;
    struct digest id;

    json_object_set(summary, MARK, request->mark);
    if ((tenant &&
         count_for_tenant(artifacts->store, manifest, request->imported_bytes, summary, err) < 0) ||
        key_quota_claim_row(artifacts, CATALOG_SNAPSHOTS, row, &claim, err) < 0 ||
        snapshot_io_commit(artifacts->store, manifest, purpose, true, &id, err) < 0 ||
        store_publish(artifacts->store, id.hex, err) < 0)
        return NULL;
    json_object_set_new(row, "manifest", json_string(id.hex));

    LOCKED(&artifacts->names_lock);
    AUTO_JSON *replaced = snapshots_find(artifacts, name, err);
    if (snapshots_check_name(artifacts, request, err) < 0 ||
        (request->replace ? catalog_put(artifacts->catalog, CATALOG_SNAPSHOTS, row, true, err)
                          : catalog_add(artifacts->catalog, CATALOG_SNAPSHOTS, row, err)) < 0)
        return NULL;
    if (replaced)
        release(artifacts, replaced);
    if (!request->cached) {
        json_t *fields = json_pack("{s:s, s:s*, s:s*}", "snapshot", name, "sandbox",
                                   manifest->source, "key", tenant);

        json_object_update_missing(fields, request->source);
        events_emit(artifacts->events, EVENT_SNAPSHOT_CREATED, fields);
    }
    return snapshots_describe_row(row);
}

json_t *snapshots_describe(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *row = snapshots_find(artifacts, name, err);

    return row ? snapshots_describe_row(row) : NULL;
}

json_t *snapshots_list(struct artifacts *artifacts, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_SNAPSHOTS, err);
    json_t *descriptions = rows ? json_array() : NULL;
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        json_array_append_new(descriptions, snapshots_describe_row(row));
    return descriptions;
}

int snapshots_remove(struct artifacts *artifacts, const char *name, struct error *err)
{
    STORE_SCOPE(artifacts->store); /* release reads the manifest after its row has gone */
    g_mutex_lock(&artifacts->names_lock);
    AUTO_JSON *row = snapshots_find(artifacts, name, err);
    int result = row ? catalog_delete(artifacts->catalog, CATALOG_SNAPSHOTS,
                                      json_get_text(row, "name"), true, err)
                     : -1;
    g_mutex_unlock(&artifacts->names_lock);
    if (result < 0)
        return -1;

    artifacts_announce_removal(artifacts, CATALOG_SNAPSHOTS, json_get_text(row, "name"));
    release(artifacts, row);

    g_autofree char *tenant = tenant_of(name);
    events_emit(artifacts->events, EVENT_SNAPSHOT_REMOVED,
                json_pack("{s:s, s:s*}", "snapshot", json_get_text(row, "name"), "key", tenant));
    return 0;
}

static int newest_first(const void *a, const void *b)
{
    return g_strcmp0(json_get_text(json_object_get(*(json_t *const *)b, "summary"), "created_at"),
                     json_get_text(json_object_get(*(json_t *const *)a, "summary"), "created_at"));
}

void snapshots_drop_cached(struct artifacts *artifacts, const char *image, size_t keep)
{
    struct error ignored; /* the steps are only a cache */
    g_autoptr(GPtrArray) cached = g_ptr_array_new();
    json_t *row;
    size_t i;

    LOCKED(&artifacts->names_lock);
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_SNAPSHOTS, &ignored);
    json_array_foreach (rows, i, row)
        if (snapshots_is_cached(json_get_text(row, "name")) &&
            (!image ||
             g_strcmp0(json_get_text(json_object_get(row, "summary"), "image"), image) == 0))
            g_ptr_array_add(cached, row);
    g_ptr_array_sort(cached, newest_first);
    for (i = keep; i < cached->len; i++) {
        STORE_SCOPE(artifacts->store);
        store_pin(json_get_text(cached->pdata[i], "manifest"));
        if (catalog_delete(artifacts->catalog, CATALOG_SNAPSHOTS,
                           json_get_text(cached->pdata[i], "name"), true, &ignored) == 0)
            release(artifacts, cached->pdata[i]);
    }
}

struct manifest *snapshots_verify(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *row = snapshots_find(artifacts, name, err);

    if (!row)
        return NULL;

    g_autofree char *purpose = snapshots_purpose(json_get_text(row, "name"));
    g_autofree char *command = g_strdup_printf("ramet create --from %s --boot-disk", name);
    AUTO(manifest_freep)
    struct manifest *manifest =
        manifest_get(artifacts->store, json_get_text(row, "manifest"), purpose, err);
    if (manifest && snapshot_io_check_disk(artifacts->store, manifest, true, err) == 0 &&
        snapshot_io_check_memory(artifacts->store, manifest, err) == 0)
        return TAKE(manifest);
    error_wrap(err, "snapshot '%s' failed its check", name);
    snapshots_refuse_memory(artifacts, manifest, command, err);
    return NULL;
}
