#include "webhook/webhooks.h"

#include "base/lock.h"
#include "base/text.h"
#include "webhook/payload.h"
#include "webhook/receiver_url.h"

enum { NAME_MAX_BYTES = 256, SECRET_MAX_BYTES = 1024 };

/* Every shared table is keyed by "name", so that column has the id. */
struct webhook webhook_of(const json_t *row)
{
    return (struct webhook){
        .id = json_get_text(row, "name"),
        .tenant = json_get_text(row, "tenant"),
        .key_id = json_get_text(row, "key_id"),
        .name = json_get_text(row, "title"),
        .url = json_get_text(row, "url"),
        .secret = json_get_text(row, "secret"),
        .types = json_object_get(row, "types"),
        .enabled = json_get_int(row, "enabled"),
        .created_ms = json_get_int(row, "created_ms"),
        .enabled_ms = json_get_int(row, "enabled_ms"),
    };
}

json_t *webhook_describe(const json_t *row)
{
    const struct webhook webhook = webhook_of(row);
    g_autofree char *team = payload_team_id(webhook.tenant);
    g_autofree char *created = text_timestamp(webhook.created_ms);

    return json_pack("{s:s, s:s, s:s, s:s, s:b, s:s, s:O, s:{s:s?}}", "id", webhook.id, "teamId",
                     team, "name", webhook.name, "createdAt", created, "enabled", webhook.enabled,
                     "url", webhook.url, "events", webhook.types, "ramet", "key", webhook.tenant);
}

static int take_text(json_t *row, const char *column, const json_t *body, const char *member,
                     size_t max_bytes, struct error *err)
{
    const char *text = json_get_text(row, column);

    if (json_field_text(body, member, &text, err) < 0)
        return -1;
    if (!text || !*text || strlen(text) > max_bytes)
        return error_set(err, ERROR_INVALID, "%s must have 1 to %zu bytes", member, max_bytes);
    return json_object_set_new(row, column, json_string(text));
}

static int take_types(json_t *row, const json_t *body, struct error *err)
{
    json_t *given = json_object_get(row, "types");
    AUTO_JSON *types = json_array();
    json_t *type;
    size_t i;

    if (json_field_texts(body, "events", &given, err) < 0)
        return -1;
    json_array_foreach (given, i, type) {
        if (payload_check_type(json_string_value(type), err) < 0)
            return -1;
        if (!json_array_has(types, type))
            json_array_append(types, type);
    }
    if (json_array_size(types) == 0)
        return error_set(err, ERROR_INVALID, "events must name at least one event");
    return json_object_set(row, "types", types);
}

/* Each delivery checks again. This only tells the caller early, so a name need not resolve yet. */
static int check_reach(struct artifacts *artifacts, const struct api_key *key, const char *url,
                       struct error *err)
{
    AUTO(receiver_route_clear) struct receiver_route route = { 0 };

    if (!key || receiver_url_resolve(url, artifacts->config->network, key, NULL, &route, err) == 0)
        return 0;
    return err->kind == ERROR_UNAVAILABLE ? 0 : -1;
}

/* Puts the members of `body` into `row`. */
static int edit(struct artifacts *artifacts, const struct api_key *key, json_t *row,
                const json_t *body, bool enabled, struct error *err)
{
    if (take_text(row, "title", body, "name", NAME_MAX_BYTES, err) < 0 ||
        take_text(row, "url", body, "url", RECEIVER_URL_MAX_BYTES, err) < 0 ||
        take_text(row, "secret", body, "signatureSecret", SECRET_MAX_BYTES, err) < 0 ||
        take_types(row, body, err) < 0 || json_field_flag(body, "enabled", &enabled, err) < 0)
        return -1;

    const char *url = json_get_text(body, "url");
    if (url && (receiver_url_check(url, err) < 0 || check_reach(artifacts, key, url, err) < 0))
        return -1;
    if (!json_get_int(row, "enabled"))
        json_object_set_new(row, "enabled_ms", json_integer(clock_wall_ms()));
    return json_object_set_new(row, "enabled", json_integer(enabled));
}

static int oldest_first(const void *a, const void *b)
{
    int64_t first_ms = json_get_int(*(json_t *const *)a, "created_ms");
    int64_t second_ms = json_get_int(*(json_t *const *)b, "created_ms");

    return (first_ms > second_ms) - (first_ms < second_ms);
}

json_t *webhooks_list(struct artifacts *artifacts, const struct api_key *caller, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_WEBHOOKS, err);
    g_autoptr(GPtrArray) visible = g_ptr_array_new();
    json_t *list = rows ? json_array() : NULL;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        if (!caller || g_strcmp0(webhook_of(row).key_id, caller->id) == 0)
            g_ptr_array_add(visible, row);
    g_ptr_array_sort(visible, oldest_first);
    for (i = 0; i < visible->len; i++)
        json_array_append(list, visible->pdata[i]);
    return list;
}

json_t *webhooks_create(struct artifacts *artifacts, const struct api_key *caller,
                        const json_t *body, struct error *err)
{
    g_autofree char *id = text_random_uuid();
    const char *key_id = caller ? caller->id : NULL;
    AUTO_JSON *row =
        json_pack("{s:s, s:s?, s:s?, s:I}", "name", id, "tenant", api_key_tenant(caller), "key_id",
                  key_id, "created_ms", (json_int_t)clock_wall_ms());

    if (edit(artifacts, caller, row, body, true, err) < 0)
        return NULL;

    LOCKED(&artifacts->keys_lock);
    AUTO_JSON *others = webhooks_list(artifacts, caller, err);
    int count = 0;

    for (size_t i = 0; i < json_array_size(others); i++)
        count += g_strcmp0(webhook_of(json_array_get(others, i)).key_id, key_id) == 0;
    if (count >= WEBHOOKS_PER_KEY) {
        error_set(err, ERROR_CONFLICT, "a key can have %d webhooks", WEBHOOKS_PER_KEY);
        return NULL;
    }
    return others && catalog_add(artifacts->catalog, CATALOG_WEBHOOKS, row, err) == 0 ? TAKE(row)
                                                                                      : NULL;
}

json_t *webhooks_find(struct artifacts *artifacts, const struct api_key *caller,
                      const char *reference, struct error *err)
{
    AUTO_JSON *rows = webhooks_list(artifacts, caller, err);
    json_t *found = NULL;
    int matches = 0;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        const struct webhook webhook = webhook_of(row);
        g_autofree char *name = caller || !webhook.tenant
                                    ? g_strdup(webhook.name)
                                    : g_strconcat(webhook.tenant, "/", webhook.name, NULL);

        if (strcmp(webhook.id, reference) == 0)
            return json_incref(row);
        if (strcmp(name, reference) == 0) {
            found = row;
            matches++;
        }
    }
    if (matches == 1)
        return json_incref(found);
    if (matches > 1)
        error_set(err, ERROR_INVALID, "several webhooks are named '%.300s'; give an id", reference);
    else if (rows)
        error_set(err, ERROR_NOT_FOUND, "there is no webhook '%.300s'", reference);
    return NULL;
}

json_t *webhooks_update(struct artifacts *artifacts, const struct api_key *caller,
                        const char *reference, const json_t *body, struct error *err)
{
    AUTO_JSON *old = webhooks_find(artifacts, caller, reference, err);
    AUTO_JSON *row = json_copy(old);
    const struct webhook webhook = webhook_of(old);
    AUTO(api_key_freep) struct api_key *key = NULL;

    if (!old || webhooks_find_key(artifacts, &webhook, &key, err) < 0 ||
        edit(artifacts, key, row, body, webhook.enabled, err) < 0)
        return NULL;

    /* The lock is not held while the name is resolved. */
    LOCKED(&artifacts->keys_lock);
    AUTO_JSON *now = catalog_get(artifacts->catalog, CATALOG_WEBHOOKS, webhook.id, err);
    if (now && !json_equal(now, old)) {
        error_set(err, ERROR_CONFLICT, "the webhook has just been changed by another request");
        return NULL;
    }
    return now && catalog_replace(artifacts->catalog, CATALOG_WEBHOOKS, row, old, err) == 0
               ? TAKE(row)
               : NULL;
}

static int delete_row(struct artifacts *artifacts, const char *id, struct error *err)
{
    LOCKED(&artifacts->keys_lock);
    return catalog_delete(artifacts->catalog, CATALOG_WEBHOOKS, id, true, err);
}

int webhooks_remove(struct artifacts *artifacts, const struct api_key *caller,
                    const char *reference, struct error *err)
{
    AUTO_JSON *row = webhooks_find(artifacts, caller, reference, err);

    return row ? delete_row(artifacts, webhook_of(row).id, err) : -1;
}

int webhooks_remove_all(struct artifacts *artifacts, const struct api_key *key, struct error *err)
{
    AUTO_JSON *rows = webhooks_list(artifacts, key, err);

    for (size_t i = 0; i < json_array_size(rows); i++)
        if (delete_row(artifacts, webhook_of(json_array_get(rows, i)).id, err) < 0)
            return -1;
    return rows ? 0 : -1;
}

int webhooks_find_key(struct artifacts *artifacts, const struct webhook *webhook,
                      struct api_key **out, struct error *err)
{
    if (api_keys_require(artifacts, webhook->tenant, out, err) < 0 && err->kind != ERROR_FORBIDDEN)
        return -1;
    if (!webhook->tenant || (*out && g_strcmp0((*out)->id, webhook->key_id) == 0))
        return 0;
    g_clear_pointer(out, api_key_free);
    if (delete_row(artifacts, webhook->id, err) < 0)
        return -1;
    return error_set(err, ERROR_NOT_FOUND, "the webhook's key has been removed");
}
