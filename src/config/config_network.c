#include "config/config_network.h"

#include "base/text.h"

#define LIST_SEPARATOR "[,\\s\\x{a0}]+"

static void broker_free(void *data)
{
    struct config_broker *broker = data;

    g_free(broker->name);
    g_free(broker->upstream.host);
    g_free(broker->upstream.path);
    g_free(broker->source);
    g_free(broker->header);
    g_strfreev(broker->methods);
    g_strfreev(broker->paths);
    g_free(broker->ca_file);
    g_free(broker);
}

struct config_network *config_network_new(void)
{
    struct config_network *network = g_atomic_rc_box_new0(struct config_network);

    network->brokers = g_ptr_array_new_with_free_func(broker_free);
    network->tenants_connections = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_mutex_init(&network->lock);
    return network;
}

struct config_network *config_network_ref(struct config_network *network)
{
    return g_atomic_rc_box_acquire(network);
}

static void clear(void *data)
{
    struct config_network *network = data;

    g_clear_pointer(&network->proxy, g_uri_unref);
    g_ptr_array_unref(network->brokers);
    json_decref(network->ceiling_allow);
    json_decref(network->ceiling_deny);
    certificate_clear(&network->authority);
    g_free(network->authority_text);
    g_hash_table_unref(network->tenants_connections);
    g_mutex_clear(&network->lock);
}

void config_network_unref(struct config_network *network)
{
    g_atomic_rc_box_release_full(network, clear);
}

json_t *config_network_ceiling(const struct config_network *network)
{
    const char *mode = network->ceiling_mode    ? network->ceiling_mode
                       : network->ceiling_allow ? "none"
                       : network->ceiling_deny  ? "public"
                                                : NULL;

    if (!mode)
        return NULL;
    return json_pack("{s:s, s:o, s:o}", "mode", mode, "allow",
                     network->ceiling_allow ? json_copy(network->ceiling_allow) : json_array(),
                     "deny",
                     network->ceiling_deny ? json_copy(network->ceiling_deny) : json_array());
}

const struct config_broker *config_broker(const struct config_network *network, const char *name)
{
    for (guint i = 0; i < network->brokers->len; i++) {
        const struct config_broker *broker = network->brokers->pdata[i];

        if (strcmp(broker->name, name) == 0)
            return broker;
    }
    return NULL;
}

struct config_broker *config_broker_add(struct config_network *network, const char *name,
                                        struct error *err)
{
    if (text_check_name("the broker's name", name, err) < 0)
        return NULL;
    if (config_broker(network, name) || strcmp(name, CONFIG_IDENTITY_PATH) == 0) {
        error_set(err, ERROR_INVALID, "the name %s is taken", name);
        return NULL;
    }

    struct config_broker *broker = g_new0(struct config_broker, 1);
    broker->name = g_strdup(name);
    g_ptr_array_add(network->brokers, broker);
    return broker;
}

static GUri *parse_url(const char *text, const char *scheme)
{
    g_autoptr(GUri) url = g_uri_parse(text, G_URI_FLAGS_HAS_PASSWORD, NULL);

    if (!url || strcmp(g_uri_get_scheme(url), scheme) != 0 || !g_uri_get_host(url) ||
        !*g_uri_get_host(url) || strpbrk(text, "?# \t"))
        return NULL;
    return g_steal_pointer(&url);
}

static int parse_proxy(const char *text, void *out, struct error *err)
{
    *(GUri **)out = *text ? parse_url(text, "http") : NULL;
    return *(GUri **)out || !*text
               ? 0
               : error_set(err, ERROR_INVALID, "write http://[USER:PASSWORD@]HOST:PORT");
}

static int parse_mode(const char *text, void *out, struct error *err)
{
    int64_t is_public;

    if (setting_parse_network_mode(text, &is_public, err) < 0)
        return -1;
    *(const char **)out = is_public ? "public" : "none";
    return 0;
}

static int parse_rules(const char *text, void *out, struct error *err G_GNUC_UNUSED)
{
    g_auto(GStrv) words = g_regex_split_simple(LIST_SEPARATOR, text, 0, 0);
    json_t *rules = *(json_t **)out = json_array();

    for (char **word = words; *word; word++)
        if (**word)
            json_array_append_new(rules, json_text(*word));
    return 0;
}

static int parse_upstream(const char *text, void *out, struct error *err)
{
    g_autoptr(GUri) secure = parse_url(text, "https");
    g_autoptr(GUri) plain = parse_url(text, "http");
    const char *const loopback[] = { "localhost", "127.0.0.1", "::1", NULL };

    if (!secure && !(plain && g_strv_contains(loopback, g_uri_get_host(plain))))
        return error_set(err, ERROR_INVALID,
                         "write https://HOST[/PATH]; only localhost may be reached by http");
    if (g_uri_get_user(secure ? secure : plain))
        return error_set(err, ERROR_INVALID, "a password belongs in the source, not in the URL");

    GUri *url = secure ? secure : plain;
    const char *path = strchrnul(strstr(text, "//") + strlen("//"), '/');
    g_autofree char *host = g_hostname_to_ascii(g_uri_get_host(url));
    int port = g_uri_get_port(url);
    if (!host)
        return error_set(err, ERROR_INVALID, "that is no host name");
    *(struct config_upstream *)out = (struct config_upstream){
        .has_tls = secure,
        .host = g_ascii_strdown(host, (gssize)strlen(host) - g_str_has_suffix(host, ".")),
        .port = (uint16_t)(port >= 0 ? port
                           : secure  ? 443
                                     : 80),
        .path = g_strndup(path, strlen(path) - g_str_has_suffix(path, "/")),
    };
    return 0;
}

static int keep_if(bool valid, const char *text, void *out, const char *form, struct error *err)
{
    *(char **)out = g_strdup(text);
    return valid ? 0 : error_set(err, ERROR_INVALID, "write %s", form);
}

static int parse_source(const char *text, void *out, struct error *err)
{
    return keep_if(g_regex_match_simple("^(env:[^= ]+$|file:/)", text, 0, 0), text, out,
                   "env:VARIABLE or file:/ABSOLUTE/PATH", err);
}

static int parse_header(const char *text, void *out, struct error *err)
{
    return keep_if(g_regex_match_simple("^[A-Za-z0-9_-]+: ?[ -~]*$", text, 0, 0) &&
                       strstr(text, CONFIG_SECRET_MARK),
                   text, out,
                   "a header with " CONFIG_SECRET_MARK
                   " for the secret, as in 'Authorization: Bearer " CONFIG_SECRET_MARK "'",
                   err);
}

static int parse_list(const char *text, const char *pattern, void *out, const char *form,
                      struct error *err)
{
    char **words = *(char ***)out = g_regex_split_simple(LIST_SEPARATOR, text, 0, 0);

    for (char **word = words; word == words || *word; word++)
        if (!*word || !g_regex_match_simple(pattern, *word, 0, 0))
            return error_set(err, ERROR_INVALID, "write %s", form);
    return 0;
}

/* TRACE is refused because the upstream would echo the secret to the guest. */
static int parse_methods(const char *text, void *out, struct error *err)
{
    g_autofree char *upper = g_ascii_strup(text, -1);

    return parse_list(upper, "^(?!TRACE$|CONNECT$)[A-Z]+$", out,
                      "methods, as in 'GET POST', other than TRACE and CONNECT", err);
}

static int parse_paths(const char *text, void *out, struct error *err)
{
    return parse_list(
        text, "^/[^?#]*$", out,
        "paths that start with a slash and have no query, as in '/user /repos/acme/*'", err);
}

#define NETWORK(member) offsetof(struct config_network, member)
#define BROKERS(member) offsetof(struct config_broker, member)

const struct setting config_network_settings[] = {
    { "network", "proxy", NETWORK(proxy), SETTING_OPTIONAL, parse_proxy },
    { "network", "ceiling", NETWORK(ceiling_mode), SETTING_OPTIONAL, parse_mode },
    { "network", "ceiling_allow", NETWORK(ceiling_allow), SETTING_OPTIONAL, parse_rules },
    { "network", "ceiling_deny", NETWORK(ceiling_deny), SETTING_OPTIONAL, parse_rules },
    { "network", "max_connections", NETWORK(max_connections), SETTING_OPTIONAL,
      setting_parse_count },
    { "broker", "upstream", BROKERS(upstream), SETTING_REQUIRED, parse_upstream },
    { "broker", "source", BROKERS(source), SETTING_REQUIRED, parse_source },
    { "broker", "header", BROKERS(header), SETTING_REQUIRED, parse_header },
    { "broker", "methods", BROKERS(methods), SETTING_REQUIRED, parse_methods },
    { "broker", "paths", BROKERS(paths), SETTING_REQUIRED, parse_paths },
    { "broker", "ca_file", BROKERS(ca_file), SETTING_OPTIONAL, setting_parse_file },
    { "broker", "direct", BROKERS(direct), 0, setting_parse_switch },
    { "broker", "websocket", BROKERS(websocket), 0, setting_parse_switch },
    { 0 },
};
