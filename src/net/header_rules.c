#include "net/header_rules.h"

#include "net/http.h"
#include "net/policy.h"

#define WILDCARD "*."

enum { MAX_HOSTS = 64, HOST_MAX_BYTES = 16 * 1024, SECRET_MIN_BYTES = 12 };

static json_t *headers_in(const json_t *rules, const char *host)
{
    const json_t *rule = json_array_get(json_object_get(rules, host), 0);

    return json_object_get(json_object_get(rule, "transform"), "headers");
}

static int add_header(json_t *headers, const char *name, const char *given, struct error *err)
{
    g_autofree char *value = g_strstrip(g_strdup(given));
    const char *known;
    json_t *ignored;
    void *next;

    if (!http_is_token(name) || http_is_hop_header(name) || g_ascii_strcasecmp(name, "host") == 0)
        return error_set(err, ERROR_INVALID, "'%.100s' is not a header that a rule can set", name);
    if (!http_is_one_line(value, strlen(value)))
        return error_set(err, ERROR_INVALID, "the value of %.100s has a control character", name);
    if (strstr(value, "${e2b."))
        return error_set(err, ERROR_UNSUPPORTED,
                         "ramet does not support E2B's stored secrets and tokens, so give the "
                         "value of %.100s itself",
                         name);
    json_object_foreach_safe (headers, next, known, ignored)
        if (g_ascii_strcasecmp(known, name) == 0)
            json_object_del(headers, known);
    return json_object_set_new(headers, name, json_string(value));
}

/* Of two rules that set the same header, the later wins. */
static int merge_rules(const json_t *list, json_t *headers, struct error *err)
{
    size_t bytes = 0;

    if (!json_is_array(list) && !json_is_null(list))
        return error_set(err, ERROR_INVALID, "give a list of rules");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *rule = json_array_get(list, i);
        json_t *transform = NULL;
        json_t *given = NULL;
        const char *name;
        json_t *value;

        if (json_field_object(rule, "transform", &transform, err) < 0 ||
            json_field_map(transform, "headers", &given, err) < 0)
            return -1;
        if (!json_is_object(rule) ||
            json_object_size(rule) > (json_object_get(rule, "transform") != NULL) ||
            json_object_size(transform) > (json_object_get(transform, "headers") != NULL))
            return error_set(err, ERROR_INVALID, "a rule is {\"transform\": {\"headers\": {...}}}");
        json_object_foreach (given, name, value) {
            bytes += strlen(name) + json_string_length(value);
            if (bytes > HOST_MAX_BYTES || json_object_size(headers) == HTTP_MAX_HEADERS)
                return error_set(err, ERROR_INVALID,
                                 "a host can have %d headers, of %d bytes in all", HTTP_MAX_HEADERS,
                                 HOST_MAX_BYTES);
            if (add_header(headers, name, json_string_value(value), err) < 0)
                return -1;
        }
    }
    return 0;
}

static int add_host(json_t *rules, const char *given, const json_t *list, struct error *err)
{
    const char *prefix = g_str_has_prefix(given, WILDCARD) ? WILDCARD : "";
    const char *rest = given + strlen(prefix);
    AUTO_JSON *headers = json_object();
    char name[POLICY_NAME_BYTES];

    if (!policy_normalise_name(rest, strlen(rest), name))
        return error_set(err, ERROR_INVALID, "write NAME or *.SUFFIX, without a scheme or a port");

    g_autofree char *host = g_strconcat(prefix, name, NULL);
    if (json_object_get(rules, host))
        return error_set(err, ERROR_INVALID, "that host is given twice");
    if (merge_rules(list, headers, err) < 0)
        return -1;
    return json_object_set_new(rules, host,
                               json_pack("[{s:{s:O}}]", "transform", "headers", headers));
}

json_t *header_rules_parse(json_t *given, struct error *err)
{
    AUTO_JSON *rules = json_object();
    const char *host;
    json_t *list;

    if (json_object_size(given) > MAX_HOSTS) {
        error_set(err, ERROR_INVALID, "network.rules can name up to %d hosts", MAX_HOSTS);
        return NULL;
    }
    json_object_foreach (given, host, list) {
        if (add_host(rules, host, list, err) < 0) {
            error_wrap(err, "network.rules for '%.300s'", host);
            return NULL;
        }
    }
    return TAKE(rules);
}

json_t *header_rules_masked(const json_t *rules)
{
    json_t *masked = json_deep_copy(rules);
    const char *host;
    const char *name;
    json_t *ignored;

    json_object_foreach (masked, host, ignored) {
        json_t *value;

        json_object_foreach (headers_in(masked, host), name, value)
            json_string_set(value, HEADER_RULES_MASK);
    }
    return masked;
}

int header_rules_unmask(json_t *rules, const json_t *before, struct error *err)
{
    const char *host;
    const char *name;
    json_t *ignored;

    json_object_foreach (rules, host, ignored) {
        json_t *value;

        json_object_foreach (headers_in(rules, host), name, value) {
            const char *kept = json_get_text(headers_in(before, host), name);

            if (strcmp(json_string_value(value), HEADER_RULES_MASK) != 0)
                continue;
            if (!kept)
                return error_set(err, ERROR_INVALID,
                                 "network.rules for '%s': the sandbox has no value of %.100s for "
                                 "which " HEADER_RULES_MASK " could stand",
                                 host, name);
            json_string_set(value, kept);
        }
    }
    return 0;
}

/* As at E2B, the host's own rule comes first, then the longest suffix, and none are merged. */
const json_t *header_rules_find(const json_t *rules, const char *host)
{
    const json_t *headers = headers_in(rules, host);

    for (const char *dot = strchr(host, '.'); rules && dot && !headers;
         dot = strchr(dot + 1, '.')) {
        g_autofree char *wildcard = g_strconcat("*", dot, NULL);

        headers = headers_in(rules, wildcard);
    }
    return json_object_size(headers) > 0 ? headers : NULL;
}

/* Blanking a short word, or a value such as "application/json", would damage honest responses. */
char **header_rules_secrets(const json_t *headers)
{
    g_autoptr(GStrvBuilder) secrets = g_strv_builder_new();
    const char *name;
    const json_t *value;

    json_object_foreach ((json_t *)headers, name, value) {
        g_auto(GStrv) words = g_strsplit_set(json_string_value(value), " \t,;=\"", -1);

        if (g_regex_match_simple(
                "^(accept(-.*)?|cache-control|content-.*|origin|referer|user-agent)$", name,
                G_REGEX_CASELESS, 0))
            continue;
        for (char **word = words; *word; word++)
            if (strlen(*word) >= SECRET_MIN_BYTES)
                g_strv_builder_add(secrets, *word);
    }
    return g_strv_builder_end(secrets);
}
