#include "artifacts/ui_sessions.h"

#include "base/lock.h"
#include "base/text.h"

enum {
    INVITATION_LIFE_MS = 5 * 60 * 1000,
    SESSION_LIFE_MS = 24 * 3600 * 1000,
    RANDOM_BYTES = 32,
    ROWS_PER_KEY = 64,
};

bool ui_sessions_id(const char *secret, char id[UI_SESSION_ID_LENGTH + 1])
{
    if (!secret || !(g_str_has_prefix(secret, UI_INVITATION_PREFIX) ||
                     g_str_has_prefix(secret, UI_TOKEN_PREFIX)))
        return false;
    g_strlcpy(id, strchr(secret, '_') + 1, UI_SESSION_ID_LENGTH + 1);
    id[strspn(id, "0123456789abcdef")] = '\0';
    return true;
}

static int refuse(const char *secret, struct error *err)
{
    return error_set(err, ERROR_UNAUTHENTICATED, "%s; `ramet ui` prints a new link",
                     g_str_has_prefix(secret, UI_INVITATION_PREFIX)
                         ? "this link has been used, or has expired"
                         : "this session has ended");
}

/* Changes when either key does, and differs between the port of `ramet env` and other listeners. */
static struct digest issuer_of(const struct api_key *key, const char *admin_key)
{
    g_autofree char *text = g_strjoin(" ", "ui", key ? key->id : "-", admin_key, NULL);

    return digest_of(text, strlen(text));
}

static void renew_secret(json_t *row, const char *prefix, int64_t life_ms, struct ui_secret *out)
{
    g_autofree char *random = text_random_hex(RANDOM_BYTES);

    g_snprintf(out->text, sizeof(out->text), "%s%s%s", prefix, json_get_text(row, "name"), random);
    out->expires_ms = clock_wall_ms() + life_ms;
    json_object_update_new(row, json_pack("{s:s, s:I}", "digest",
                                          digest_of(out->text, strlen(out->text)).hex, "expires_ms",
                                          (json_int_t)out->expires_ms));
}

static bool has_expired(const json_t *row)
{
    return json_get_int(row, "expires_ms") <= clock_wall_ms();
}

/* Deletes the rows that have expired, and if the tenant has its most, the next one to expire. */
static int make_room(struct catalog *catalog, const char *tenant, struct error *err)
{
    AUTO_JSON *rows = catalog_list(catalog, CATALOG_UI_SESSIONS, err);
    const json_t *next = NULL;
    const json_t *row;
    int count = 0;
    size_t i;

    if (!rows)
        return -1;
    json_array_foreach (rows, i, row) {
        if (has_expired(row)) {
            if (catalog_delete(catalog, CATALOG_UI_SESSIONS, json_get_text(row, "name"), false,
                               err) < 0)
                return -1;
        } else if (g_strcmp0(json_get_text(row, "tenant"), tenant) == 0) {
            count++;
            if (!next || json_get_int(row, "expires_ms") < json_get_int(next, "expires_ms"))
                next = row;
        }
    }
    return count < ROWS_PER_KEY ? 0
                                : catalog_delete(catalog, CATALOG_UI_SESSIONS,
                                                 json_get_text(next, "name"), true, err);
}

int ui_sessions_invite(struct artifacts *artifacts, const struct api_key *key,
                       const char *admin_key, struct ui_secret *out, struct error *err)
{
    g_autofree char *id = text_random_hex(UI_SESSION_ID_LENGTH / 2);
    AUTO_JSON *row = json_pack("{s:s, s:s?, s:s}", "name", id, "tenant", api_key_tenant(key),
                               "issuer", issuer_of(key, admin_key).hex);

    renew_secret(row, UI_INVITATION_PREFIX, INVITATION_LIFE_MS, out);

    LOCKED(&artifacts->keys_lock);
    if (make_room(artifacts->catalog, api_key_tenant(key), err) < 0)
        return -1;
    return catalog_add(artifacts->catalog, CATALOG_UI_SESSIONS, row, err);
}

static json_t *find_row(struct catalog *catalog, const char *secret, struct error *err)
{
    char id[UI_SESSION_ID_LENGTH + 1] = "";

    ui_sessions_id(secret, id);

    AUTO_JSON *row = catalog_get(catalog, CATALOG_UI_SESSIONS, id, err);
    if (row && !has_expired(row) &&
        digest_secret_matches(digest_of(secret, strlen(secret)).hex, json_get_text(row, "digest")))
        return TAKE(row);
    if (row || err->kind == ERROR_NOT_FOUND)
        refuse(secret, err);
    return NULL;
}

int ui_sessions_authenticate(struct artifacts *artifacts, const char *secret, struct ui_site site,
                             struct api_key **key, struct error *err)
{
    AUTO_JSON *row = find_row(artifacts->catalog, secret, err);
    AUTO(api_key_freep) struct api_key *found = NULL;
    const char *host = json_get_text(row, "host");

    if (!row)
        return -1;
    if (api_keys_require(artifacts, json_get_text(row, "tenant"), &found, err) < 0)
        return err->kind == ERROR_FORBIDDEN ? refuse(secret, err) : -1;
    if (!site.admin_key || (host && g_strcmp0(host, site.host) != 0) ||
        !digest_secret_matches(issuer_of(found, site.admin_key).hex, json_get_text(row, "issuer")))
        return refuse(secret, err);
    *key = TAKE(found);
    return 0;
}

int ui_sessions_begin(struct artifacts *artifacts, const char *invitation, const char *host,
                      struct ui_secret *out, struct error *err)
{
    LOCKED(&artifacts->keys_lock);
    AUTO_JSON *old = find_row(artifacts->catalog, invitation, err);
    AUTO_JSON *row = json_deep_copy(old);

    if (!old)
        return -1;
    renew_secret(row, UI_TOKEN_PREFIX, SESSION_LIFE_MS, out);
    json_object_set_new(row, "host", json_text(host));
    if (catalog_replace(artifacts->catalog, CATALOG_UI_SESSIONS, row, old, err) < 0)
        return err->kind == ERROR_CONFLICT ? refuse(invitation, err) : -1;
    return 0;
}

int ui_sessions_end(struct artifacts *artifacts, const char *id, struct error *err)
{
    return catalog_delete(artifacts->catalog, CATALOG_UI_SESSIONS, id, true, err);
}

bool ui_sessions_has_ended(struct artifacts *artifacts, const char *id)
{
    struct error err;
    AUTO_JSON *row = catalog_get(artifacts->catalog, CATALOG_UI_SESSIONS, id, &err);

    return row ? has_expired(row) : err.kind == ERROR_NOT_FOUND;
}
