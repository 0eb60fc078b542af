#include "template/inventory.h"

#include "artifacts/build_ids.h"
#include "artifacts/visibility.h"
#include "base/text.h"
#include "template/tags.h"

static const json_t *summary_of(const json_t *row)
{
    return json_object_get(row, "summary");
}

static json_t *sizes_of(const json_t *row)
{
    const json_t *summary = summary_of(row);

    return json_pack(
        "{s:I, s:I, s:I, s:s}", "cpuCount", (json_int_t)json_get_int(summary, "cpus"), "memoryMB",
        (json_int_t)json_get_int(summary, "memory_bytes") / (json_int_t)MIB, "diskSizeMB",
        (json_int_t)json_get_int(summary, "disk_bytes") / (json_int_t)MIB, "envdVersion",
        ENVD_VERSION);
}

/* Adds the tag of `row` to its build in `builds`, a map by id, and returns that build. */
static json_t *add_tag(json_t *builds, const json_t *row)
{
    g_autofree char *id = build_ids_newest(row);
    const char *made = json_get_text(summary_of(row), "created_at");

    if (!json_object_get(builds, id))
        json_object_set_new(builds, id,
                            json_pack("{s:s, s:s, s:s, s:s, s:[]}", "buildID", id, "createdAt",
                                      made, "updatedAt", made, "finishedAt", made, "tags"));

    json_t *build = json_object_get(builds, id);
    json_object_set_new(build, "status", json_string("ready"));
    json_object_update_new(build, sizes_of(row));
    json_array_append_new(json_object_get(build, "tags"),
                          json_string(tags_tag(json_get_text(row, "name"))));
    return build;
}

static int newest_first(const void *a, const void *b)
{
    const json_t *first = *(json_t *const *)a;
    const json_t *second = *(json_t *const *)b;
    int order = g_strcmp0(json_get_text(second, "createdAt"), json_get_text(first, "createdAt"));

    return order ? order
                 : g_strcmp0(json_get_text(second, "buildID"), json_get_text(first, "buildID"));
}

static json_t *sorted(json_t *builds)
{
    g_autoptr(GPtrArray) order = g_ptr_array_new();
    json_t *list = json_array();
    const char *id;
    json_t *build;

    json_object_foreach (builds, id, build)
        g_ptr_array_add(order, build);
    g_ptr_array_sort(order, newest_first);
    for (guint i = 0; i < order->len; i++)
        json_array_append(list, order->pdata[i]);
    return list;
}

static bool asks_for_default(const json_t *build)
{
    const json_t *tag;
    size_t i;

    json_array_foreach (json_object_get(build, "tags"), i, tag)
        if (strcmp(json_string_value(tag), DEFAULT_TAG) == 0)
            return true;
    return false;
}

/* `rows` are the template's snapshots, and `remembered` is from builds_list. One may be empty. */
static json_t *describe(const char *name, const json_t *rows, const json_t *remembered)
{
    AUTO_JSON *by_id = json_object();
    const json_t *latest_default = NULL;
    json_t *default_build = NULL;
    json_t *one;
    size_t i;

    json_array_foreach (remembered, i, one) {
        latest_default = asks_for_default(one) ? one : latest_default;
        json_object_set_new(one, "tags", json_array());
        json_object_set(by_id, json_get_text(one, "buildID"), one);
    }
    json_array_foreach (rows, i, one) {
        json_t *build = add_tag(by_id, one);

        default_build = strcmp(json_get_text(one, "name"), name) == 0 ? build : default_build;
    }

    json_t *builds = sorted(by_id);
    size_t count = json_array_size(builds);
    const json_t *newest = json_array_get(builds, 0);
    const json_t *shown = default_build ? default_build : newest;
    json_t *template = json_pack(
        "{s:s, s:[s], s:[s], s:b, s:b, s:n, s:n, s:i, s:I, s:s, s:s, s:s, s:s, s:I, s:I, s:I, s:s}",
        "templateID", name, "names", name, "aliases", name, "public", false, "isDefault", false,
        "createdBy", "lastSpawnedAt", "spawnCount", 0, "buildCount", (json_int_t)count, "createdAt",
        json_get_text(json_array_get(builds, count - 1), "createdAt"), "updatedAt",
        json_get_text(newest, "updatedAt"), "buildID", json_get_text(shown, "buildID"),
        "buildStatus", json_get_text(latest_default ? latest_default : shown, "status"), "cpuCount",
        (json_int_t)json_get_int(shown, "cpuCount"), "memoryMB",
        (json_int_t)json_get_int(shown, "memoryMB"), "diskSizeMB",
        (json_int_t)json_get_int(shown, "diskSizeMB"), "envdVersion", ENVD_VERSION);

    json_object_update_new(
        template, json_pack("{s:O*, s:o}", "defaultBuild", default_build, "builds", builds));
    return template;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

json_t *inventory_templates(struct artifacts *artifacts, const struct api_key *key,
                            struct error *err)
{
    AUTO_JSON *rows = visibility_list(artifacts, key, CATALOG_SNAPSHOTS, err);
    AUTO_JSON *by_name = json_object();
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    json_t *templates = rows ? json_array() : NULL;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        g_autofree char *name = tags_template(json_get_text(row, "name"));

        if (!json_get_text(summary_of(row), "build"))
            continue;
        if (!json_object_get(by_name, name)) {
            json_object_set_new(by_name, name, json_array());
            g_ptr_array_add(names, g_strdup(name));
        }
        json_array_append(json_object_get(by_name, name), row);
    }
    g_ptr_array_sort(names, by_text);
    for (i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        json_t *template = describe(name, json_object_get(by_name, name), NULL);

        json_object_del(template, "builds");
        json_array_append_new(templates, template);
    }
    return templates;
}

json_t *inventory_template(struct artifacts *artifacts, struct builds *builds, const char *name,
                           struct error *err)
{
    AUTO_JSON *remembered = builds_list(builds, name);
    AUTO_JSON *rows = snapshots_find_tags(artifacts, name, err);
    const json_t *last = json_array_get(remembered, json_array_size(remembered) - 1);

    if (!rows)
        return NULL;
    /* If its last build was ready and no tag is left, the template has been removed. */
    if (json_array_size(rows) > 0 || (last && strcmp(json_get_text(last, "status"), "ready") != 0))
        return describe(name, rows, remembered);
    error_set(err, ERROR_NOT_FOUND, "there is no template named '%.128s'", name);
    return NULL;
}
