#include "artifacts/visibility.h"

#include "artifacts/snapshots.h"
#include "base/tenant.h"

static char *without_tag(const char *name)
{
    return g_strndup(name, strcspn(name, ":"));
}

static bool is_setup_template(const char *name)
{
    return strcmp(name, DOCKER_TEMPLATE) == 0 || strcmp(name, INTERPRETER_TEMPLATE) == 0;
}

static bool is_setup_image(const char *name)
{
    return strcmp(name, DEFAULT_IMAGE) == 0 || strcmp(name, DOCKER_IMAGE) == 0;
}

/* Hidden rows, such as cached build steps, begin with a character that no name begins with. */
static bool matches_shares(const struct api_key *key, const char *name)
{
    g_autofree char *stem = without_tag(name);

    if (!g_ascii_isalnum(name[0]) || !tenant_owns(NULL, name))
        return false;
    for (size_t i = 0; i < json_array_size(key->shares); i++) {
        const char *pattern = json_string_value(json_array_get(key->shares, i));

        if (g_pattern_match_simple(pattern, stem))
            return true;
    }
    return false;
}

/* Every key gets what `ramet setup` makes, but not an import or a snapshot under one of those
 * names. */
static bool is_shared(const struct api_key *key, enum catalog_table table, const json_t *row)
{
    const char *name = json_get_text(row, "name");

    return matches_shares(key, name) ||
           (table == CATALOG_IMAGES && is_setup_image(name) &&
            !json_get_text(row, "source_digest")) ||
           (is_setup_template(name) && json_get_text(json_object_get(row, "summary"), "build"));
}

/* The name under which one thing hides another. All tags of a template go together. */
static char *hiding_name(enum catalog_table table, const json_t *row)
{
    const char *name = tenant_unqualified(json_get_text(row, "name"));

    return table == CATALOG_SNAPSHOTS ? without_tag(name) : g_strdup(name);
}

json_t *visibility_list(struct artifacts *artifacts, const struct api_key *key,
                        enum catalog_table table, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, table, err);
    g_autoptr(GHashTable) own = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    json_t *row;
    size_t i;

    if (!rows || !key)
        return TAKE(rows);
    json_array_foreach (rows, i, row)
        if (tenant_owns(key->name, json_get_text(row, "name")))
            g_hash_table_add(own, hiding_name(table, row));

    json_t *seen = json_array();
    json_array_foreach (rows, i, row) {
        g_autofree char *name = hiding_name(table, row);

        if (tenant_owns(key->name, json_get_text(row, "name")) ||
            (is_shared(key, table, row) && !g_hash_table_contains(own, name)))
            json_array_append(seen, row);
    }
    return seen;
}

/* Returns 1 if `table` has the name, or for snapshots any tag of it. With `key`, only if shared. */
static int table_has(struct artifacts *artifacts, const struct api_key *key,
                     enum catalog_table table, const char *name, struct error *err)
{
    g_autofree char *wanted = table == CATALOG_SNAPSHOTS ? without_tag(name) : g_strdup(name);
    AUTO_JSON *rows = catalog_list_prefixed(artifacts->catalog, table, wanted, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        g_autofree char *found = table == CATALOG_SNAPSHOTS
                                     ? without_tag(json_get_text(row, "name"))
                                     : g_strdup(json_get_text(row, "name"));

        if (strcmp(found, wanted) == 0 && (!key || is_shared(key, table, row)))
            return 1;
    }
    return rows ? 0 : -1;
}

static int has(struct artifacts *artifacts, const struct api_key *key, bool is_volume,
               const char *name, struct error *err)
{
    int found = table_has(artifacts, key, is_volume ? CATALOG_VOLUMES : CATALOG_IMAGES, name, err);

    return found || is_volume ? found : table_has(artifacts, key, CATALOG_SNAPSHOTS, name, err);
}

static char *resolve(struct artifacts *artifacts, const struct api_key *key, bool is_volume,
                     const char *name, struct error *err)
{
    g_autofree char *own = tenant_qualify(key->name, name);
    int has_own = has(artifacts, NULL, is_volume, own, err);
    int has_shared = has_own ? 0 : has(artifacts, key, is_volume, name, err);

    if (has_own < 0 || has_shared < 0)
        return NULL;
    return has_shared ? g_strdup(name) : TAKE(own);
}

char *visibility_resolve_source(struct artifacts *artifacts, const struct api_key *key,
                                const char *name, struct error *err)
{
    g_autofree char *plain = snapshots_plain_name(name);

    if (!key || strcmp(name, DEFAULT_IMAGE) == 0)
        return g_strdup(name);
    return is_setup_template(plain) || is_setup_image(name) || matches_shares(key, name)
               ? resolve(artifacts, key, false, name, err)
               : tenant_qualify(key->name, name);
}

char *visibility_resolve_volume(struct artifacts *artifacts, const struct api_key *key,
                                const char *name, struct error *err)
{
    return key && matches_shares(key, name) ? resolve(artifacts, key, true, name, err)
                                            : tenant_qualify(api_key_tenant(key), name);
}
