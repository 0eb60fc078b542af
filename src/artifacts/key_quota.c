#include "artifacts/key_quota.h"

#include "base/tenant.h"
#include "base/text.h"
#include "store/disks.h"
#include "store/layered.h"

#include <sys/stat.h>

enum { CLAIM_ID_BYTES = 8 };

struct key_claim {
    struct quota_ledger *ledger;
    char *tenant;
    char *id;
};

struct key_claim *key_claim_ref(struct key_claim *claim)
{
    return g_atomic_rc_box_acquire(claim);
}

static void release(void *data)
{
    struct key_claim *claim = data;

    claim->ledger->release(claim->ledger, claim->tenant, claim->id);
    g_free(claim->tenant);
    g_free(claim->id);
}

void key_claim_unref(struct key_claim *claim)
{
    g_atomic_rc_box_release_full(claim, release);
}

static void add_item(json_t *map, const char *key, int64_t number)
{
    if (key && (!json_object_get(map, key) || number > json_get_int(map, key)))
        json_object_set_new(map, key, json_integer(number));
}

/* What several things have in common counts once. */
static void merge(json_t *map, json_t *more)
{
    const char *key;
    json_t *number;

    json_object_foreach (more, key, number)
        add_item(map, key, json_integer_value(number));
}

int64_t key_quota_sum(json_t *map)
{
    int64_t sum = 0;
    const char *key;
    json_t *number;

    json_object_foreach (map, key, number)
        sum += json_integer_value(number);
    return sum;
}

struct usage {
    json_t *sandboxes;
    json_t *stored;
    json_t *claimed; /* what earlier claims would store, which may yet be refused */
};

static void usage_clear(struct usage *usage)
{
    json_decref(usage->sandboxes);
    json_decref(usage->stored);
    json_decref(usage->claimed);
}

/* Fills `before` from the ledger. With `claimed`, which it takes, also makes a claim in `*out`. */
static int read_ledger(struct artifacts *artifacts, const char *tenant, json_t *claimed,
                       struct key_claim **out, struct usage *before, struct error *err)
{
    AUTO_JSON *usage = claimed;
    struct quota_ledger *ledger = artifacts->ledger;

    if (usage) {
        *out = g_atomic_rc_box_new(struct key_claim);
        **out = (struct key_claim){ ledger, g_strdup(tenant), text_random_hex(CLAIM_ID_BYTES) };
    }

    AUTO_JSON *entries = ledger->claim(ledger, tenant, usage ? (*out)->id : NULL, usage, err);
    *before = (struct usage){ json_object(), json_object(), json_object() };
    for (size_t i = 0; i < json_array_size(entries); i++) {
        merge(before->sandboxes, json_object_get(json_array_get(entries, i), "sandboxes"));
        merge(before->stored, json_object_get(json_array_get(entries, i), "stored"));
        merge(before->claimed, json_object_get(json_array_get(entries, i), "claimed"));
    }
    return entries ? 0 : -1;
}

static int refuse_size(const struct api_key *key, enum error_kind kind, const char *what,
                       int64_t bytes, const char *option, int64_t limit, struct error *err)
{
    g_autofree char *size = text_size((uint64_t)bytes);
    g_autofree char *most = text_size((uint64_t)limit);

    return error_set(err, kind,
                     "%s %s, and the key '%s' has a quota of %s (--%s); see: ramet key ls", what,
                     size, key->name, most, option);
}

static int check_sandboxes(const struct api_key *key, json_t *sandboxes, enum error_kind kind,
                           struct error *err)
{
    int64_t count = (int64_t)json_object_size(sandboxes);

    if (key->max_sandboxes && count > key->max_sandboxes)
        return error_set(err, kind,
                         "that would make %ld running or failed sandboxes, and the key '%s' has a "
                         "quota of %ld (--max-sandboxes); see: ramet ls",
                         count, key->name, key->max_sandboxes);
    if (key->max_memory_bytes && key_quota_sum(sandboxes) > key->max_memory_bytes)
        return refuse_size(key, kind, "the running sandboxes' memory sizes would add up to",
                           key_quota_sum(sandboxes), "max-memory", key->max_memory_bytes, err);
    return 0;
}

int key_quota_claim_sandboxes(struct artifacts *artifacts, const struct api_key *key,
                              json_t *sandboxes, json_t *freed, struct key_claim **out,
                              struct error *err)
{
    AUTO(key_claim_unrefp) struct key_claim *claim = NULL;
    AUTO(usage_clear) struct usage usage = { 0 };
    int64_t max_stored = key->max_storage_bytes;
    const char *digest;
    json_t *unused;

    if (!key->max_sandboxes && !key->max_memory_bytes && !max_stored)
        return 0;
    /* Clients wait after ERROR_LIMIT, which is no use for a request that could never fit. */
    if (check_sandboxes(key, sandboxes, ERROR_FORBIDDEN, err) < 0 ||
        read_ledger(artifacts, key->name, json_pack("{s:O}", "sandboxes", sandboxes), &claim,
                    &usage, err) < 0)
        return -1;
    merge(usage.sandboxes, sandboxes);
    if (check_sandboxes(key, usage.sandboxes, ERROR_LIMIT, err) < 0)
        return -1;
    json_object_foreach (freed, digest, unused)
        json_object_del(usage.stored, digest);
    if (max_stored && key_quota_sum(usage.stored) > max_stored)
        return refuse_size(key, ERROR_NO_SPACE, "the paused sandboxes take",
                           key_quota_sum(usage.stored), "max-storage", max_stored, err);
    *out = TAKE(claim);
    return 0;
}

static void add_row(json_t *stored, const json_t *row)
{
    add_item(stored, json_get_text(row, "digest"), json_get_int(row, "size"));
    merge(stored, json_object_get(json_object_get(row, "summary"), SNAPSHOT_STORED));
}

/* A row that is about to be replaced. */
struct replaced {
    enum catalog_table table;
    const char *name; /* NULL for none */
    json_t *stored;   /* gets what the row counts as */
};

/* Call this after read_ledger, since a claim ends only once its row is there. */
static int add_rows(struct artifacts *artifacts, const char *tenant,
                    const struct replaced *replaced, json_t *stored, struct error *err)
{
    static const enum catalog_table tables[] = { CATALOG_IMAGES, CATALOG_SNAPSHOTS,
                                                 CATALOG_VOLUMES };
    g_autofree char *prefix = tenant_qualify(tenant, "");

    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        AUTO_JSON *rows = catalog_list_prefixed(artifacts->catalog, tables[i], prefix, err);
        const json_t *row;
        size_t j;

        if (!rows)
            return -1;
        json_array_foreach (rows, j, row) {
            const char *name = json_get_text(row, "name");
            bool goes = tables[i] == replaced->table && g_strcmp0(name, replaced->name) == 0;

            if (tenant_owns(tenant, name))
                add_row(goes ? replaced->stored : stored, row);
        }
    }
    return 0;
}

static int claim_storage(struct artifacts *artifacts, const char *tenant, json_t *stored,
                         struct replaced replaced, struct key_claim **out, struct error *err)
{
    AUTO(api_key_freep) struct api_key *key = tenant ? api_keys_find(artifacts, tenant, err) : NULL;
    AUTO(key_claim_unrefp) struct key_claim *claim = NULL;
    AUTO(usage_clear) struct usage usage = { 0 };
    AUTO_JSON *before = replaced.stored = json_object();

    /* Without a key, only the saving of the tenant's work is left, which must not fail. */
    if (!key || !key->max_storage_bytes)
        return key || !tenant || err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (read_ledger(artifacts, tenant, json_pack("{s:O}", "claimed", stored), &claim, &usage, err) <
            0 ||
        add_rows(artifacts, tenant, &replaced, usage.stored, err) < 0)
        return -1;
    merge(before, usage.stored);
    merge(usage.stored, stored);

    /* A tenant that is over its quota may still replace a thing by one that is no larger. */
    bool grows = key_quota_sum(usage.stored) > key_quota_sum(before);
    merge(usage.stored, usage.claimed);

    int64_t after = key_quota_sum(usage.stored);
    if (grows && after > key->max_storage_bytes)
        return refuse_size(key, ERROR_NO_SPACE, "all that is stored would take", after,
                           "max-storage", key->max_storage_bytes, err);
    *out = TAKE(claim);
    return 0;
}

int key_quota_claim_storage(struct artifacts *artifacts, const char *tenant, json_t *stored,
                            struct key_claim **out, struct error *err)
{
    return claim_storage(artifacts, tenant, stored, (struct replaced){ 0 }, out, err);
}

int key_quota_claim_row(struct artifacts *artifacts, enum catalog_table table, const json_t *row,
                        struct key_claim **out, struct error *err)
{
    const struct replaced replaced = { .table = table, .name = json_get_text(row, "name") };
    g_autofree char *tenant = tenant_of(replaced.name);
    AUTO_JSON *stored = json_object();

    add_row(stored, row);
    return claim_storage(artifacts, tenant, stored, replaced, out, err);
}

static int add_image(struct store *store, const char *digest, json_t *stored, struct error *err)
{
    AUTO(image_files_unrefp)
    struct image_files *files = image_files_open(store, digest, false, err);

    if (files)
        add_item(stored, digest, (int64_t)files->stored_bytes);
    return files ? 0 : -1;
}

json_t *key_quota_measure(struct store *store, const struct manifest *manifest, struct error *err)
{
    const json_t *mounts = json_object_get(manifest->spec, "mounts");
    AUTO_JSON *stored = json_object();
    struct stat status;

    if (manifest_has_memory(manifest))
        add_item(stored, manifest->memory.index.hex, (int64_t)manifest->memory.used_bytes);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        AUTO(closep) int fd = disks_open(store, DISK_LAYER, manifest->layers[i].hex, false, err);

        if (fd < 0)
            return NULL;
        add_item(stored, manifest->layers[i].hex,
                 fstat(fd, &status) == 0 ? status.st_blocks * S_BLKSIZE : 0);
    }
    /* A manifest keeps an image or a volume's version in the store after its name has gone. */
    if (!tenant_owns(NULL, json_get_text(manifest->spec, "image")) &&
        add_image(store, manifest->image.hex, stored, err) < 0)
        return NULL;
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *volume = json_get_text(json_array_get(mounts, i), "volume");

        if ((!volume || !tenant_owns(NULL, volume)) &&
            add_image(store, manifest_mount(manifest, i), stored, err) < 0)
            return NULL;
    }
    return TAKE(stored);
}

json_t *key_quota_describe(struct artifacts *artifacts, const char *tenant, struct error *err)
{
    AUTO(usage_clear) struct usage usage = { 0 };

    if (read_ledger(artifacts, tenant, NULL, NULL, &usage, err) < 0 ||
        add_rows(artifacts, tenant, &(struct replaced){ 0 }, usage.stored, err) < 0)
        return NULL;
    return json_pack("{s:I, s:I, s:I}", "sandboxes", (json_int_t)json_object_size(usage.sandboxes),
                     "memory_bytes", (json_int_t)key_quota_sum(usage.sandboxes), "storage_bytes",
                     (json_int_t)key_quota_sum(usage.stored));
}
