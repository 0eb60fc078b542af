#include "volume/volumes.h"

#include "artifacts/folder_copies.h"
#include "artifacts/key_quota.h"
#include "artifacts/visibility.h"
#include "base/lock.h"
#include "base/tenant.h"
#include "base/text.h"

#include <sys/stat.h>

enum { MAX_TRIES = 16, SERIAL_BYTES = 8, TOKEN_BYTES = 32 };

GMutex *volumes_lock(struct artifacts *artifacts, const char *name)
{
    return &artifacts->volume_locks[g_str_hash(name) % COUNT_OF(artifacts->volume_locks)];
}

/* A version can be replaced and collected between the read of its row and its pin. */
json_t *volumes_find(struct artifacts *artifacts, const char *name, struct error *err)
{
    if (text_check_name("the volume's name", tenant_unqualified(name), err) < 0) {
        error_set(err, ERROR_NOT_FOUND, "there is no volume named '%.100s'", name);
        return NULL;
    }
    for (struct digest pinned = { 0 };;) {
        AUTO_JSON *row = catalog_get(artifacts->catalog, CATALOG_VOLUMES, name, err);

        if (!row || g_strcmp0(json_get_text(row, "digest"), pinned.hex) == 0)
            return TAKE(row);
        pinned = digest_from_text(json_get_text(row, "digest"));
        store_pin(pinned.hex);
    }
}

json_t *volumes_list(struct artifacts *artifacts, const struct api_key *key, struct error *err)
{
    json_t *rows = visibility_list(artifacts, key, CATALOG_VOLUMES, err);

    for (size_t i = json_array_size(rows); i-- > 0;)
        if (folder_copies_has_row(json_array_get(rows, i)))
            json_array_remove(rows, i);
    return rows;
}

int volumes_apply(json_t *row, struct draft *draft, const char *base, struct error *err)
{
    const char *present = json_get_text(row, "digest");
    AUTO_JSON *version = draft_apply(draft, base, g_strcmp0(present, base) ? present : NULL, err);
    int64_t limit = json_get_int(row, "max_bytes");

    draft->budget.store->has_garbage = true;
    if (!version)
        return -1;
    if (limit && json_get_int(version, "device_bytes") > limit) {
        g_autofree char *needed = text_size((uint64_t)json_get_int(version, "device_bytes"));
        g_autofree char *size = text_size((uint64_t)limit);

        return error_set(err, ERROR_NO_SPACE, "its files would take %s, and its size is %s", needed,
                         size);
    }
    json_object_set_new(row, "saved_from", json_null());
    return json_object_update(row, version);
}

/* Any user of any image may write to a new volume's top folder. */
static int fill(struct draft *draft, const struct blob *files, struct error *err)
{
    const struct inode root = { .mode = S_IFDIR | 0777,
                                .uid = VOLUME_OWNER,
                                .gid = VOLUME_OWNER,
                                .mtime = (uint32_t)(clock_wall_ms() / 1000) };

    if (files && layer_read(files, &draft->budget, &draft->layer, err) < 0)
        return -1;
    return layer_add_copy(&draft->layer, "", &root, err) ? 0 : -1;
}

static int check_missing(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *other = catalog_get(artifacts->catalog, CATALOG_VOLUMES, name, err);

    if (other)
        return error_set(err, ERROR_EXISTS, "it exists already");
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

static json_t *create(struct artifacts *artifacts, const char *name, int64_t max_bytes,
                      const struct blob *files, struct error *err)
{
    STORE_SCOPE(artifacts->store);
    AUTO(draft_clear) struct draft draft = DRAFT_NONE;
    AUTO(key_claim_unrefp) struct key_claim *claim = NULL;
    g_autofree char *serial = text_random_hex(SERIAL_BYTES);
    g_autofree char *token = text_random_hex(TOKEN_BYTES);
    AUTO_JSON *row =
        json_pack("{s:s, s:s, s:s, s:I, s:I}", "name", name, "serial", serial, "token", token,
                  "max_bytes", (json_int_t)max_bytes, "used_ms", (json_int_t)clock_wall_ms());

    if (check_missing(artifacts, name, err) < 0 ||
        draft_begin(&draft, artifacts->store, -1, err) < 0 || fill(&draft, files, err) < 0 ||
        volumes_apply(row, &draft, NULL, err) < 0 ||
        key_quota_claim_row(artifacts, CATALOG_VOLUMES, row, &claim, err) < 0)
        return NULL;

    LOCKED(volumes_lock(artifacts, name));
    if (check_missing(artifacts, name, err) < 0 ||
        catalog_add(artifacts->catalog, CATALOG_VOLUMES, row, err) < 0)
        return NULL;
    return TAKE(row);
}

json_t *volumes_create(struct artifacts *artifacts, const char *name, int64_t max_bytes,
                       const struct blob *files, struct error *err)
{
    if (text_check_name("the volume's name", tenant_unqualified(name), err) < 0)
        return NULL;

    json_t *row = create(artifacts, name, max_bytes, files, err);
    if (!row)
        error_wrap(err, "create the volume '%s'", name);
    return row;
}

json_t *volumes_change(struct artifacts *artifacts, const char *name, volume_edit *edit, void *data,
                       struct error *err)
{
    STORE_SCOPE(artifacts->store);
    LOCKED(volumes_lock(artifacts, name));

    for (int tries = 1;; tries++) {
        AUTO_JSON *old = volumes_find(artifacts, name, err);
        AUTO_JSON *row = json_copy(old);
        AUTO(key_claim_unrefp) struct key_claim *claim = NULL;
        int changed = old ? edit(row, data, err) : -1;

        if (changed == 1 && json_get_int(row, "size") > json_get_int(old, "size") &&
            key_quota_claim_row(artifacts, CATALOG_VOLUMES, row, &claim, err) < 0)
            return NULL;
        if (changed == 0 || (changed > 0 && catalog_replace(artifacts->catalog, CATALOG_VOLUMES,
                                                            row, old, err) == 0))
            return TAKE(row);
        if (changed < 0 || err->kind != ERROR_CONFLICT || tries == MAX_TRIES)
            return NULL;
    }
}

int volumes_remove(struct artifacts *artifacts, const char *name, volume_edit *check, void *data,
                   struct error *err)
{
    LOCKED(volumes_lock(artifacts, name));
    AUTO_JSON *row = volumes_find(artifacts, name, err);

    if (!row || check(row, data, err) < 0 ||
        catalog_delete(artifacts->catalog, CATALOG_VOLUMES, name, true, err) < 0)
        return -1;
    artifacts->store->has_garbage = true;
    return 0;
}
