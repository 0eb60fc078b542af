#include "volume/folders.h"

#include "artifacts/folder_copies.h"
#include "base/lock.h"
#include "volume/volumes.h"

enum { MAX_RECENT = 32 };

static char *name_of(const char *key, struct error *err)
{
    if (digest_is_valid(key))
        return g_strconcat(FOLDER_COPY_PREFIX, key, NULL);
    error_set(err, ERROR_INVALID, "a folder's key is 64 hexadecimal digits");
    return NULL;
}

static void put_entries(struct writer *out, const struct node *node)
{
    g_autofree char *path = flatten_path(node);

    put_text(out, path);
    put_u64(out, node->inode->stamp);
    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at))
        put_entries(out, g_tree_node_value(at));
}

/* A copy that is missing or damaged has an empty listing, and so is sent anew. */
GString *folders_list(struct artifacts *artifacts, const char *key, struct error *err)
{
    STORE_SCOPE(artifacts->store);
    g_autofree char *name = name_of(key, err);
    AUTO_JSON *row = name ? catalog_get(artifacts->catalog, CATALOG_VOLUMES, name, err) : NULL;
    AUTO(stack_clear) struct stack stack = { 0 };
    AUTO(writer_clear) struct writer out = { 0 };
    const char *digest = json_get_text(row, "digest");
    bool known = row && draft_load_version(artifacts->store, digest, &stack, err) == 0;

    if (!known && err->kind != ERROR_NOT_FOUND && err->kind != ERROR_DAMAGED)
        return NULL;
    put_text(&out, known ? digest : "");
    if (known)
        put_entries(&out, stack.root);
    return g_string_new_len((const char *)out.data, (gssize)out.size);
}

json_t *folders_find(struct artifacts *artifacts, const char *key, const char *digest,
                     struct error *err)
{
    g_autofree char *name = name_of(key, err);
    json_t *version;
    size_t i;

    if (digest_is_valid(digest))
        store_pin(digest);

    AUTO_JSON *row = name ? catalog_get(artifacts->catalog, CATALOG_VOLUMES, name, err) : NULL;
    json_array_foreach (json_object_get(row, "recent"), i, version)
        if (g_strcmp0(json_get_text(version, "digest"), digest) == 0 &&
            (i == 0 || folder_copies_is_recent(version)))
            return json_incref(version);
    if (row || err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_CONFLICT, "that copy of the folder is gone; try again");
    return NULL;
}

static json_t *with_version(const char *name, const json_t *old, json_t *version)
{
    json_t *recent = json_pack("[O]", version);
    json_t *row = json_pack("{s:s, s:o}", "name", name, "recent", recent);
    json_t *other;
    size_t i;

    json_object_set_new(version, "used_ms", json_integer(clock_wall_ms()));
    json_array_foreach (json_object_get(old, "recent"), i, other)
        if (json_array_size(recent) < MAX_RECENT && folder_copies_is_recent(other) &&
            !json_equal(json_object_get(other, "digest"), json_object_get(version, "digest")))
            json_array_append(recent, other);
    json_object_update(row, version);
    return row;
}

static int record(struct artifacts *artifacts, const char *name, json_t *version, struct error *err)
{
    LOCKED(volumes_lock(artifacts, name));
    AUTO_JSON *old = catalog_get(artifacts->catalog, CATALOG_VOLUMES, name, err);
    AUTO_JSON *row = with_version(name, old, version);

    return catalog_put(artifacts->catalog, CATALOG_VOLUMES, row, false, err);
}

json_t *folders_update(struct artifacts *artifacts, const char *key, const char *base,
                       const struct blob *changes, int hangup_fd, struct error *err)
{
    STORE_SCOPE(artifacts->store);
    AUTO(draft_clear) struct draft draft = DRAFT_NONE;
    g_autofree char *name = name_of(key, err);
    AUTO_JSON *old = name && *base ? folders_find(artifacts, key, base, err) : NULL;

    if (!name || (*base && !old) || draft_begin(&draft, artifacts->store, hangup_fd, err) < 0 ||
        layer_read(changes, &draft.budget, &draft.layer, err) < 0)
        return NULL;

    AUTO_JSON *version = draft_apply(&draft, old ? base : NULL, NULL, err);
    bool changed = g_strcmp0(json_get_text(version, "digest"), base) != 0;
    bool recorded = version && record(artifacts, name, version, err) == 0;
    if (recorded && changed)
        folder_copies_trim(artifacts, (uint64_t)artifacts->config->download_cache_bytes);
    if (changed)
        artifacts->store->has_garbage = true;
    return recorded ? TAKE(version) : NULL;
}
