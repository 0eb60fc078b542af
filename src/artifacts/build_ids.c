#include "artifacts/build_ids.h"

#include "artifacts/snapshots.h"
#include "base/lock.h"

enum { LATER_MAX = 256 };

static json_t *later_ids(const json_t *row)
{
    return json_object_get(json_object_get(row, "summary"), SNAPSHOT_LATER_BUILDS);
}

static char *first_id(const json_t *row)
{
    const char *id = json_get_text(json_object_get(row, "summary"), "build");
    const char *hex = json_get_text(row, "manifest");

    if (id && g_uuid_string_is_valid(id))
        return g_strdup(id);
    if (!digest_is_valid(hex))
        return g_strdup("00000000-0000-0000-0000-000000000000");
    return g_strdup_printf("%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12, hex + 16, hex + 20);
}

char *build_ids_newest(const json_t *row)
{
    const json_t *later = later_ids(row);
    const char *id = json_string_value(json_array_get(later, json_array_size(later) - 1));

    return id ? g_strdup(id) : first_id(row);
}

bool build_ids_contain(const json_t *row, const char *id)
{
    g_autofree char *first = first_id(row);
    const json_t *later;
    size_t i;

    json_array_foreach (later_ids(row), i, later)
        if (g_strcmp0(json_string_value(later), id) == 0)
            return true;
    return strcmp(first, id) == 0;
}

int build_ids_add(struct artifacts *artifacts, const char *name, const char *manifest,
                  const char *id, struct error *err)
{
    LOCKED(&artifacts->names_lock);
    AUTO_JSON *row = snapshots_find(artifacts, name, err);

    /* The name may have gone to another snapshot meanwhile. */
    if (!row || g_strcmp0(json_get_text(row, "manifest"), manifest) != 0 ||
        build_ids_contain(row, id))
        return row ? 0 : -1;
    if (!later_ids(row))
        json_object_set_new(json_object_get(row, "summary"), SNAPSHOT_LATER_BUILDS, json_array());
    json_array_append_new(later_ids(row), json_string(id));
    if (json_array_size(later_ids(row)) > LATER_MAX)
        json_array_remove(later_ids(row), 0);
    return catalog_put(artifacts->catalog, CATALOG_SNAPSHOTS, row, true, err);
}

json_t *build_ids_resolve(struct artifacts *artifacts, const char *reference, struct error *err)
{
    json_t *row = snapshots_find(artifacts, reference, err);
    const char *colon = strchr(reference, ':');

    if (row || err->kind != ERROR_NOT_FOUND || !colon || !g_uuid_string_is_valid(colon + 1))
        return row;

    g_autofree char *name = g_strndup(reference, (size_t)(colon - reference));
    AUTO_JSON *tags = snapshots_find_tags(artifacts, name, err);
    size_t i;

    if (!tags)
        return NULL;
    json_array_foreach (tags, i, row) {
        /* The second read pins the manifest. A build may have moved the tag since the first. */
        AUTO_JSON *pinned = build_ids_contain(row, colon + 1)
                                ? snapshots_find(artifacts, json_get_text(row, "name"), err)
                                : NULL;

        if (pinned && build_ids_contain(pinned, colon + 1))
            return TAKE(pinned);
    }
    error_set(err, ERROR_NOT_FOUND, "no tag of '%.128s' names build %s", name, colon + 1);
    return NULL;
}
