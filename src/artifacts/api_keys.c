#include "artifacts/api_keys.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"
#include "net/network.h"

enum { RANDOM_DIGITS = 64, LIST_MAX = 256, PATTERN_MAX_BYTES = 260 };

void api_key_free(struct api_key *key)
{
    json_decref(key->row);
    g_free(key);
}

static struct api_key *key_from_row(json_t *row)
{
    const json_t *rights = json_object_get(row, "rights");
    const struct api_key key = {
        .row = json_incref(row),
        .name = json_get_text(row, "name"),
        .id = json_get_text(row, "id"),
        .max_sandboxes = json_get_int(rights, "max_sandboxes"),
        .max_memory_bytes = json_get_int(rights, "max_memory_bytes"),
        .max_storage_bytes = json_get_int(rights, "max_storage_bytes"),
        .max_ttl_ms = json_get_int(rights, "max_ttl_ms"),
        .ceiling = json_object_get(rights, "network"),
        .brokers = json_object_get(rights, "brokers"),
        .credentials = json_object_get(rights, "credentials"),
        .registries = json_object_get(rights, "registries"),
        .shares = json_object_get(rights, "shares"),
    };

    return row ? g_memdup2(&key, sizeof(key)) : NULL;
}

static json_t *default_rights(void)
{
    return json_pack("{s:i, s:i, s:i, s:i, s:{s:s, s:[], s:[]}, s:[], s:[], s:[s], s:[]}",
                     "max_sandboxes", 0, "max_memory_bytes", 0, "max_storage_bytes", 0,
                     "max_ttl_ms", 0, "network", "mode", "public", "allow", "deny", "brokers",
                     "credentials", "registries", DOCKER_HUB, "shares");
}

static int check_list(const json_t *given, const char *member, struct error *err)
{
    bool has_ports = strcmp(member, "registries") == 0;
    json_t *list = NULL;

    if (json_field_texts(given, member, &list, err) < 0)
        return -1;
    if (json_array_size(list) > LIST_MAX)
        return error_set(err, ERROR_INVALID, "%s may have %d items", member, LIST_MAX);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *item = json_string_value(json_array_get(list, i));

        if (strlen(item) > PATTERN_MAX_BYTES ||
            !g_regex_match_simple(has_ports ? "^[][\\w.:*?-]+\\z" : "^[\\w.+*?-]+\\z", item,
                                  G_REGEX_RAW, 0))
            return error_set(err, ERROR_INVALID, "'%.100s' among the %s must be %s", item, member,
                             has_ports ? "a host, with no scheme and no path"
                                       : "a name without a tag");
    }
    return 0;
}

/* Returns the ceiling with all three of its members, and no other. */
static json_t *read_ceiling(json_t *given, struct error *err)
{
    const char *mode = "";
    json_t *allow = NULL;
    json_t *deny = NULL;

    if (json_field_text(given, "mode", &mode, err) < 0 ||
        json_field_texts(given, "allow", &allow, err) < 0 ||
        json_field_texts(given, "deny", &deny, err) < 0)
        return NULL;
    if (strcmp(mode, "public") != 0 && strcmp(mode, "none") != 0) {
        error_set(err, ERROR_INVALID, "the network's mode must be public or none");
        return NULL;
    }
    return json_pack("{s:s, s:o, s:o}", "mode", mode, "allow",
                     allow ? json_incref(allow) : json_array(), "deny",
                     deny ? json_incref(deny) : json_array());
}

static int check_configured(const struct config *config, const json_t *given, json_t *ceiling,
                            struct error *err)
{
    const json_t *credentials = json_object_get(given, "credentials");
    AUTO_JSON *document = json_copy(ceiling);

    json_object_set(document, "brokers", json_object_get(given, "brokers"));
    for (size_t i = 0; i < json_array_size(credentials); i++) {
        const char *name = json_string_value(json_array_get(credentials, i));

        if (!config_credential(config, name))
            return error_set(err, ERROR_INVALID, "config.ini has no [credential %s]", name);
    }
    return network_check(config->network, document, err);
}

/* Puts the members of `given` into `rights`, whose own members show what type each must have. */
static int take_rights(const struct config *config, json_t *rights, json_t *given,
                       struct error *err)
{
    const char *member;
    json_t *value;

    json_object_foreach (given, member, value) {
        const json_t *old = json_object_get(rights, member);
        json_t *network = NULL;

        if (!old || json_is_null(value))
            return error_set(err, ERROR_INVALID,
                             old ? "%.100s cannot be null" : "a key has no %.100s", member);
        if ((json_is_integer(old)
                 ? json_field_int(given, member, 0, INT64_MAX / 2, &(int64_t){ 0 }, err)
             : json_is_array(old) ? check_list(given, member, err)
                                  : json_field_object(given, member, &network, err)) < 0 ||
            json_object_set_new(rights, member,
                                network ? read_ceiling(network, err) : json_incref(value)) < 0)
            return -1;
    }
    return check_configured(config, given, json_object_get(rights, "network"), err);
}

/* A secret begins with its key's name, so that checking it takes one row. */
static char *make_secret(const char *name)
{
    g_autofree char *random = text_random_hex(RANDOM_DIGITS / 2);
    char name_digits[2 * API_KEY_NAME_MAX + 1];

    io_hex((const uint8_t *)name, strlen(name), name_digits);
    return g_strconcat(API_KEY_PREFIX, name_digits, random, NULL);
}

/* Returns NULL if `secret` does not have the form that make_secret gives it. */
static char *name_in(const char *secret)
{
    const char *digits =
        secret && g_str_has_prefix(secret, API_KEY_PREFIX) ? secret + strlen(API_KEY_PREFIX) : "";
    size_t count = strspn(digits, "0123456789abcdef");
    char name[API_KEY_NAME_MAX + 1] = { 0 };
    struct error ignored;

    if (digits[count] || count % 2 || count <= RANDOM_DIGITS ||
        count > RANDOM_DIGITS + 2 * API_KEY_NAME_MAX)
        return NULL;
    for (size_t i = 0; i < (count - RANDOM_DIGITS) / 2; i++)
        name[i] = (char)(g_ascii_xdigit_value(digits[2 * i]) << 4 |
                         g_ascii_xdigit_value(digits[2 * i + 1]));
    return text_check_name("a name", name, &ignored) == 0 ? g_strdup(name) : NULL;
}

struct api_key *api_keys_create(struct artifacts *artifacts, const char *name, json_t *rights,
                                char **secret, struct error *err)
{
    AUTO_JSON *all = default_rights();

    if (text_check_long_name("the key's name", name, API_KEY_NAME_MAX, err) < 0 ||
        take_rights(artifacts->config, all, rights, err) < 0)
        return NULL;

    g_autofree char *id = text_random_hex(API_KEY_ID_LENGTH / 2);
    g_autofree char *made = make_secret(name);
    AUTO_JSON *row = json_pack("{s:s, s:s, s:s, s:I, s:O}", "name", name, "id", id, "digest",
                               digest_of(made, strlen(made)).hex, "created_ms",
                               (json_int_t)clock_wall_ms(), "rights", all);

    LOCKED(&artifacts->keys_lock);
    AUTO_JSON *other = catalog_get(artifacts->catalog, CATALOG_KEYS, name, err);
    if (other)
        error_set(err, ERROR_EXISTS, "a key is already named '%s'", name);
    if (err->kind != ERROR_NOT_FOUND || catalog_add(artifacts->catalog, CATALOG_KEYS, row, err) < 0)
        return NULL;
    *secret = TAKE(made);
    return key_from_row(row);
}

struct api_key *api_keys_update(struct artifacts *artifacts, const char *name, json_t *rights,
                                struct error *err)
{
    LOCKED(&artifacts->keys_lock);
    AUTO_JSON *old = catalog_get(artifacts->catalog, CATALOG_KEYS, name, err);
    AUTO_JSON *row = json_deep_copy(old);

    if (!old || take_rights(artifacts->config, json_object_get(row, "rights"), rights, err) < 0 ||
        catalog_replace(artifacts->catalog, CATALOG_KEYS, row, old, err) < 0)
        return NULL;
    return key_from_row(row);
}

struct api_key *api_keys_remove(struct artifacts *artifacts, const char *name, struct error *err)
{
    LOCKED(&artifacts->keys_lock);
    AUTO_JSON *row = catalog_get(artifacts->catalog, CATALOG_KEYS, name, err);

    if (!row || catalog_delete(artifacts->catalog, CATALOG_KEYS, name, true, err) < 0)
        return NULL;
    return key_from_row(row);
}

struct api_key *api_keys_find(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *row = catalog_get(artifacts->catalog, CATALOG_KEYS, name, err);

    return key_from_row(row);
}

int api_keys_require(struct artifacts *artifacts, const char *tenant, struct api_key **out,
                     struct error *err)
{
    *out = tenant ? api_keys_find(artifacts, tenant, err) : NULL;
    if (*out || !tenant)
        return 0;
    return err->kind == ERROR_NOT_FOUND
               ? error_set(err, ERROR_FORBIDDEN, "the key '%s' has been removed", tenant)
               : -1;
}

static void free_key(void *key)
{
    api_key_free(key);
}

GPtrArray *api_keys_list(struct artifacts *artifacts, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_KEYS, err);
    GPtrArray *keys = rows ? g_ptr_array_new_with_free_func(free_key) : NULL;

    for (size_t i = 0; i < json_array_size(rows); i++)
        g_ptr_array_add(keys, key_from_row(json_array_get(rows, i)));
    return keys;
}

bool api_keys_is_secret(const char *secret)
{
    g_autofree char *name = name_in(secret);

    return name;
}

struct api_key *api_keys_authenticate(struct artifacts *artifacts, const char *secret,
                                      struct error *err)
{
    g_autofree char *name = name_in(secret);
    AUTO_JSON *row = name ? catalog_get(artifacts->catalog, CATALOG_KEYS, name, err) : NULL;

    if (row &&
        digest_secret_matches(digest_of(secret, strlen(secret)).hex, json_get_text(row, "digest")))
        return key_from_row(row);
    if (row || !name || err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_UNAUTHENTICATED,
                  "x-api-key is missing, wrong or removed; 'ramet key create' makes a key, and the "
                  "administrator's is in the file " HOME_API_KEY " in the daemon's RAMET_HOME");
    return NULL;
}

json_t *api_key_describe(const struct api_key *key)
{
    g_autofree char *created = text_timestamp(json_get_int(key->row, "created_ms"));
    json_t *description = json_pack("{s:s, s:s}", "name", key->name, "created_at", created);

    json_object_update(description, json_object_get(key->row, "rights"));
    return description;
}

struct digest api_key_token(const char *key_id, const char *token)
{
    g_autofree char *text = g_strconcat("key ", key_id, " ", token, NULL);

    return *token ? digest_of(text, strlen(text)) : (struct digest){ 0 };
}

int api_key_check_names(const struct api_key *key, const json_t *allowed, const char *noun,
                        const json_t *names, struct error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!json_array_has(allowed, json_array_get(names, i)))
            return error_set(err, ERROR_FORBIDDEN, "the key '%s' may not use the %s '%.100s'",
                             key->name, noun, json_string_value(json_array_get(names, i)));
    return 0;
}
