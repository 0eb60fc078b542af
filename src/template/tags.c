#include "template/tags.h"

#include "artifacts/build_ids.h"
#include "artifacts/gc.h"
#include "base/tenant.h"
#include "store/manifest.h"

enum { TAGS_MAX = 32 };

char *tags_template(const char *name)
{
    return g_strndup(name, strcspn(name, ":"));
}

const char *tags_tag(const char *name)
{
    return strchr(name, ':') ? strchr(name, ':') + 1 : DEFAULT_TAG;
}

static bool belongs_to(const char *name, const char *template)
{
    g_autofree char *own = tags_template(name);

    return strcmp(own, template) == 0 && !snapshots_is_cached(name);
}

json_t *tags_names(const char *name, const json_t *tags, struct error *err)
{
    g_autofree char *template = tags_template(name);
    g_autofree char *tenant = tenant_of(template);
    AUTO_JSON *seen = json_object();
    AUTO_JSON *names = json_array();

    if (json_array_size(tags) < 1 || json_array_size(tags) > TAGS_MAX) {
        error_set(err, ERROR_INVALID, "give from 1 to %d tags", TAGS_MAX);
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        g_autofree char *whole =
            strchr(tag, ':') ? tenant_qualify(tenant, tag) : g_strconcat(template, ":", tag, NULL);
        g_autofree char *plain = snapshots_plain_name(whole);

        if (snapshots_check_form("the template's name", whole, err) < 0)
            return NULL;
        if (!belongs_to(whole, template)) {
            error_set(err, ERROR_INVALID, "'%s' is not a tag of '%.100s'", whole, template);
            return NULL;
        }
        if (!json_object_get(seen, plain))
            json_array_append_new(names, json_string(plain));
        json_object_set_new(seen, plain, json_true());
    }
    return TAKE(names);
}

json_t *tags_of(const json_t *names)
{
    json_t *tags = json_array();

    for (size_t i = 0; i < json_array_size(names); i++)
        json_array_append_new(tags,
                              json_string(tags_tag(json_string_value(json_array_get(names, i)))));
    return tags;
}

static struct snapshot_request request_for_name(struct artifacts *artifacts, const char *name)
{
    struct error ignored;
    AUTO_JSON *existing = snapshots_describe(artifacts, name, &ignored);

    return (struct snapshot_request){ .name = name, .replace = json_get_text(existing, "build") };
}

int tags_check(struct artifacts *artifacts, const json_t *names, struct error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct snapshot_request request =
            request_for_name(artifacts, json_string_value(json_array_get(names, i)));
        AUTO_JSON *other = request.replace ? NULL : snapshots_find(artifacts, request.name, err);

        if (other)
            return error_set(
                err, ERROR_CONFLICT,
                "'%s' is a snapshot that no build made; remove it, or choose another name",
                request.name);
        if (snapshots_check_name(artifacts, &request, err) < 0)
            return -1;
    }
    return 0;
}

/* Returns NULL given NULL. */
static struct manifest *manifest_of_row(struct artifacts *artifacts, const json_t *row,
                                        struct error *err)
{
    g_autofree char *purpose = snapshots_purpose(json_get_text(row, "name"));

    return row ? manifest_get(artifacts->store, json_get_text(row, "manifest"), purpose, err)
               : NULL;
}

struct manifest *tags_manifest(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *row = snapshots_find(artifacts, name, err);

    return manifest_of_row(artifacts, row, err);
}

int tags_commit(struct artifacts *artifacts, struct manifest *manifest, const json_t *names,
                const char *build_id, uint64_t added, struct error *err)
{
    if (tags_check(artifacts, names, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const struct snapshot_request request =
            request_for_name(artifacts, json_string_value(json_array_get(names, i)));
        AUTO_JSON *row = snapshots_find(artifacts, request.name, err);
        AUTO(manifest_freep) struct manifest *existing = manifest_of_row(artifacts, row, err);

        /* Leave a tag that already names this result, so it keeps its checked memory and pool. */
        manifest_set_purpose(manifest, existing ? existing->purpose : NULL);

        bool same = existing && manifest_equal(existing, manifest);
        AUTO_JSON *stored =
            same ? json_incref(row)
                 : snapshots_commit(artifacts, manifest, &request, i == 0 ? added : 0, err);
        if (!stored || build_ids_add(artifacts, request.name, json_get_text(stored, "manifest"),
                                     build_id, err) < 0)
            return -1;
    }
    return 0;
}

json_t *tags_assign(struct artifacts *artifacts, const char *target, const json_t *tags,
                    struct error *err)
{
    STORE_SCOPE(artifacts->store);
    AUTO_JSON *names = tags_names(target, tags, err);
    AUTO_JSON *row = names ? build_ids_resolve(artifacts, target, err) : NULL;
    AUTO(manifest_freep) struct manifest *manifest = manifest_of_row(artifacts, row, err);

    if (!manifest)
        return NULL;

    g_autofree char *id = build_ids_contain(row, tags_tag(target)) ? g_strdup(tags_tag(target))
                                                                   : build_ids_newest(row);
    if (tags_commit(artifacts, manifest, names, id, 0, err) < 0)
        return NULL;
    return json_pack("{s:s, s:o}", "buildID", id, "tags", tags_of(names));
}

json_t *tags_list(struct artifacts *artifacts, const char *name, struct error *err)
{
    g_autofree char *template = tags_template(name);
    AUTO_JSON *rows = snapshots_find_tags(artifacts, template, err);
    AUTO_JSON *tags = json_array();
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        g_autofree char *id = build_ids_newest(row);

        json_array_append_new(
            tags,
            json_pack("{s:s, s:s, s:s}", "tag", tags_tag(json_get_text(row, "name")), "buildID", id,
                      "createdAt", json_get_text(json_object_get(row, "summary"), "created_at")));
    }
    if (rows && json_array_size(tags) == 0)
        error_set(err, ERROR_NOT_FOUND, "there is no template named '%.128s'", template);
    return json_array_size(tags) ? TAKE(tags) : NULL;
}

int tags_remove(struct artifacts *artifacts, const char *name, const json_t *tags,
                struct error *err)
{
    AUTO_JSON *names = tags_names(name, tags, err);
    AUTO_JSON *present = names ? tags_list(artifacts, name, err) : NULL;

    for (size_t i = 0; present && i < json_array_size(names); i++)
        if (snapshots_remove(artifacts, json_string_value(json_array_get(names, i)), err) < 0 &&
            err->kind != ERROR_NOT_FOUND)
            return -1;
    gc_collect_soon(artifacts);
    return present ? 0 : -1;
}

int tags_remove_template(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *all = snapshots_find_tags(artifacts, name, err);
    bool removed = false;
    const json_t *snapshot;
    size_t i;

    json_array_foreach (all, i, snapshot) {
        if (!json_get_text(json_object_get(snapshot, "summary"), "build"))
            continue;
        if (snapshots_remove(artifacts, json_get_text(snapshot, "name"), err) < 0)
            return -1;
        removed = true;
    }
    if (snapshots_remove(artifacts, name, err) < 0 && !(removed && err->kind == ERROR_NOT_FOUND))
        return -1;
    gc_collect_soon(artifacts);
    return 0;
}
