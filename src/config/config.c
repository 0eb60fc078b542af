/* The file is parsed here because GKeyFile cannot say on which line a key stands. */
#include "config/config.h"

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

#include <stddef.h>

#define CONFIG_FILE "config.ini"

enum { CONFIG_MAX_BYTES = 1024 * 1024, REQUIRED = -1, OPTIONAL = -2 };

#define CREDENTIAL "credential"
#define BROKER "broker"
#define NETWORK "network"

static int parse_count(const char *text, void *out, struct error *err)
{
    return text_parse_count(text, 1, 100000, out, err);
}

static int parse_large_count(const char *text, void *out, struct error *err)
{
    return text_parse_count(text, 1, 100000000, out, err);
}

static int parse_timeout(const char *text, void *out, struct error *err)
{
    if (text_parse_duration(text, out, err) < 0)
        return -1;
    return *(int64_t *)out > 0 ? 0
                               : error_set(err, ERROR_INVALID, "the time must be more than zero");
}

static int parse_ready(const char *text, void *out, struct error *err)
{
    return text_parse_count(text, 0, 100, out, err);
}

static int parse_size(const char *text, void *out, struct error *err)
{
    uint64_t bytes = 0;

    if (strcmp(text, "0") != 0 && text_parse_size(text, &bytes, err) < 0)
        return -1;
    *(int64_t *)out = (int64_t)bytes;
    return 0;
}

static int parse_disk_rate(const char *text, void *out, struct error *err)
{
    return rate_parse(RATE_DISK_BYTES, text, out, err);
}

static int parse_disk_iops(const char *text, void *out, struct error *err)
{
    return rate_parse(RATE_DISK_OPERATIONS, text, out, err);
}

static int parse_network_rate(const char *text, void *out, struct error *err)
{
    return rate_parse(RATE_NETWORK_BYTES, text, out, err);
}

static int parse_switch(const char *text, void *out, struct error *err)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (g_ascii_strcasecmp(text, words[i]) == 0) {
            *(int64_t *)out = (int64_t)i % 2;
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID, "'%.100s' is neither true nor false", text);
}

static int parse_either(const char *text, const char *no, const char *yes, void *out,
                        struct error *err)
{
    *(int64_t *)out = g_ascii_strcasecmp(text, yes) == 0;
    if (*(int64_t *)out || g_ascii_strcasecmp(text, no) == 0)
        return 0;
    return error_set(err, ERROR_INVALID, "'%.100s' is neither %s nor %s", text, no, yes);
}

static int parse_log_format(const char *text, void *out, struct error *err)
{
    return parse_either(text, "text", "json", out, err);
}

static int parse_network_mode(const char *text, void *out, struct error *err)
{
    return parse_either(text, "none", "public", out, err);
}

static int parse_text(const char *text, void *out, struct error *err)
{
    if (!*text)
        return error_set(err, ERROR_INVALID, "the value is empty");
    *(char **)out = g_strdup(text);
    return 0;
}

static int parse_domain(const char *text, void *out, struct error *err)
{
    if (!g_regex_match_simple("^[a-z0-9][a-z0-9.-]*(:[0-9]+)?$", text, G_REGEX_CASELESS, 0))
        return error_set(err, ERROR_INVALID,
                         "write NAME or NAME:PORT, as in sandboxes.example.com");
    return parse_text(text, out, err);
}

/* A command line may contain a secret, so no error quotes it. */
static int parse_command(const char *text, void *out, struct error *err)
{
    static const char *const operators[] = { "|", "||", "&&", ">", ">>", "<" };
    g_auto(GStrv) words = NULL;

    if (!g_shell_parse_argv(text, NULL, &words, NULL))
        return error_set(err, ERROR_INVALID, "%s",
                         *text ? "a quotation mark is not closed" : "the command is empty");
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (g_strv_contains((const char *const *)words, operators[i]))
            return error_set(err, ERROR_INVALID,
                             "no shell reads the command; for '%s', use sh -c '...'", operators[i]);
    *(char **)out = g_strdup(text);
    return 0;
}

static int parse_name(const char *text, void *out, struct error *err)
{
    return text_check_name("the name", text, err) < 0 ? -1 : parse_text(text, out, err);
}

#define URL_START "https?://([a-z0-9._-]+|\\[[0-9a-f:.]+\\])(:[0-9]{1,5})?"

static int parse_etcd(const char *text, void *out, struct error *err)
{
    if (!g_regex_match_simple("^" URL_START "/?([, ]+" URL_START "/?)*,?$", text, G_REGEX_CASELESS,
                              0))
        return error_set(err, ERROR_INVALID,
                         "write URLs with commas between, as in https://etcd1.example.com:2379");
    return parse_text(text, out, err);
}

static int parse_bucket(const char *text, void *out, struct error *err)
{
    if (!g_regex_match_simple("^" URL_START "(/[a-z0-9_-][a-z0-9._-]*)+/?$", text, G_REGEX_CASELESS,
                              0))
        return error_set(err, ERROR_INVALID,
                         "write the server's URL, then the bucket and any folder, as in "
                         "https://s3.example.com/BUCKET/FOLDER");
    return parse_text(text, out, err);
}

static int parse_lease(const char *text, void *out, struct error *err)
{
    if (text_parse_duration(text, out, err) < 0)
        return -1;
    if (*(int64_t *)out < 3000 || *(int64_t *)out > 3600000 || *(int64_t *)out % 1000)
        return error_set(err, ERROR_INVALID, "choose whole seconds, from 3s to 1h");
    return 0;
}

#define GLOBAL(member) offsetof(struct config, member)
#define RATE(which) GLOBAL(rates.per_second[which])
#define NAMED(member) offsetof(struct config_credential, member)
#define BROKERS(member) offsetof(struct config_broker, member)

static const struct setting {
    const char *section;
    const char *key;
    size_t offset;
    int64_t fallback; /* a number's default, REQUIRED, or OPTIONAL if it may be empty */
    config_parser *parse;
} settings[] = {
    { "limits", "max_sandboxes", GLOBAL(max_sandboxes), 512, parse_count },
    { "limits", "overcommit", GLOBAL(overcommit), 16, parse_count },
    { "limits", "max_memory", GLOBAL(max_memory_bytes), 0, parse_size },
    { "limits", "min_free_memory", GLOBAL(min_free_memory_bytes), 512 * MIB, parse_size },
    { "limits", "min_free_disk", GLOBAL(min_free_disk_bytes), 256 * MIB, parse_size },
    { "limits", "max_connections", GLOBAL(max_connections), 4096, parse_count },
    { "limits", "max_image_size", GLOBAL(max_image_bytes), 64 * GIB, parse_size },
    { "limits", "max_image_entries", GLOBAL(max_image_entries), 2000000, parse_large_count },
    { "limits", "reseal_timeout", GLOBAL(reseal_timeout_ms), 30000, parse_timeout },
    { "limits", "hook_timeout", GLOBAL(hook_timeout_ms), 30000, parse_timeout },
    { "sandbox", "disk_rate", RATE(RATE_DISK_BYTES), 0, parse_disk_rate },
    { "sandbox", "disk_iops", RATE(RATE_DISK_OPERATIONS), 0, parse_disk_iops },
    { "sandbox", "network_rate", RATE(RATE_NETWORK_BYTES), 0, parse_network_rate },
    { "store", "max_size", GLOBAL(store_max_bytes), 0, parse_size },
    { "store", "min_free", GLOBAL(store_min_free_bytes), 512 * MIB, parse_size },
    { "store", "memory_cache", GLOBAL(memory_cache_bytes), 4 * GIB, parse_size },
    { "store", "boot_cache", GLOBAL(boot_cache_bytes), 20 * GIB, parse_size },
    { "store", "build_cache", GLOBAL(build_cache_bytes), 20 * GIB, parse_size },
    { "store", "download_cache", GLOBAL(download_cache_bytes), 10 * GIB, parse_size },
    { "pool", "ready", GLOBAL(pool_ready), 2, parse_ready },
    { "pool", "idle", GLOBAL(pool_idle_ms), 600000, parse_timeout },
    { "pool", "max_memory", GLOBAL(pool_max_bytes), GIB, parse_size },
    { "pool", "spare_vmms", GLOBAL(spare_vmms), 32, parse_ready },
    { "fork", "allow_shared", GLOBAL(allow_shared), false, parse_switch },
    { "jail", "enabled", GLOBAL(jail_enabled), true, parse_switch },
    { "log", "format", GLOBAL(log_json), false, parse_log_format },
    { "log", "requests", GLOBAL(log_requests), false, parse_switch },
    { "api", "listen", GLOBAL(listen), OPTIONAL, parse_text },
    { "api", "domain", GLOBAL(domain), OPTIONAL, parse_domain },
    { "api", "tls_certificate", GLOBAL(tls_certificate), OPTIONAL, config_parse_file },
    { "api", "tls_key", GLOBAL(tls_key), OPTIONAL, config_parse_file },
    { "images", "mirror", GLOBAL(mirror), OPTIONAL, parse_text },
    { "builds", "network", GLOBAL(build_public), true, parse_network_mode },
    { "builds", "allow", GLOBAL(build_allow), OPTIONAL, parse_text },
    { "builds", "step_timeout", GLOBAL(build_step_timeout_ms), 3600000, parse_timeout },
    { "builds", "ready_timeout", GLOBAL(build_ready_timeout_ms), 600000, parse_timeout },
    { "cluster", "etcd", GLOBAL(cluster.etcd), OPTIONAL, parse_etcd },
    { "cluster", "etcd_ca_file", GLOBAL(cluster.etcd_ca_file), OPTIONAL, config_parse_file },
    { "cluster", "etcd_certificate", GLOBAL(cluster.etcd_certificate), OPTIONAL,
      config_parse_file },
    { "cluster", "etcd_key", GLOBAL(cluster.etcd_key), OPTIONAL, config_parse_file },
    { "cluster", "s3", GLOBAL(cluster.s3), OPTIONAL, parse_bucket },
    { "cluster", "s3_region", GLOBAL(cluster.s3_region), OPTIONAL, parse_name },
    { "cluster", "s3_ca_file", GLOBAL(cluster.s3_ca_file), OPTIONAL, config_parse_file },
    { "cluster", "name", GLOBAL(cluster.name), OPTIONAL, parse_name },
    { "cluster", "node", GLOBAL(cluster.node), OPTIONAL, parse_name },
    { "cluster", "key_file", GLOBAL(cluster.key_file), OPTIONAL, config_parse_file },
    { "cluster", "listen", GLOBAL(cluster.listen), OPTIONAL, parse_text },
    { "cluster", "advertise", GLOBAL(cluster.advertise), OPTIONAL, parse_text },
    { "cluster", "lease", GLOBAL(cluster.lease_ms), 15000, parse_lease },
    { "cluster", "cache", GLOBAL(cluster.cache_bytes), 20 * GIB, parse_size },
    { "cluster", "collect_every", GLOBAL(cluster.collect_ms), 3600000, parse_timeout },
    { CREDENTIAL, "issue", NAMED(issue), REQUIRED, parse_command },
    { CREDENTIAL, "revoke", NAMED(revoke), 0, parse_command },
    { CREDENTIAL, "timeout", NAMED(timeout_ms), CONFIG_CREDENTIAL_TIMEOUT_MS, parse_timeout },
    { NETWORK, "proxy", offsetof(struct config_network, proxy), OPTIONAL, config_parse_proxy },
    { BROKER, "upstream", BROKERS(upstream), REQUIRED, config_parse_upstream },
    { BROKER, "source", BROKERS(source), REQUIRED, config_parse_source },
    { BROKER, "header", BROKERS(header), REQUIRED, config_parse_header },
    { BROKER, "methods", BROKERS(methods), REQUIRED, config_parse_methods },
    { BROKER, "paths", BROKERS(paths), REQUIRED, config_parse_paths },
    { BROKER, "ca_file", BROKERS(ca_file), OPTIONAL, config_parse_file },
    { BROKER, "direct", BROKERS(direct), 0, parse_switch },
};

struct parser {
    struct config *config;
    const char *section;
    int section_line;
    void *target; /* the struct that the current section's offsets refer to */
    int set_on_line[COUNT_OF(settings)];
};

static bool is_named(const char *section)
{
    return strcmp(section, CREDENTIAL) == 0 || strcmp(section, BROKER) == 0;
}

/* Sets the defaults of one kind of named section, or, given NULL, of all unnamed sections. */
static void set_defaults(struct parser *parser, const char *section)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (section ? strcmp(settings[i].section, section) != 0 : is_named(settings[i].section))
            continue;
        parser->set_on_line[i] = 0;
        if (settings[i].fallback > 0)
            *(int64_t *)((char *)parser->target + settings[i].offset) = settings[i].fallback;
    }
}

static int begin_broker(struct parser *parser, const char *name, struct error *err)
{
    parser->target = config_broker_add(parser->config->network, name, err);
    if (parser->target)
        set_defaults(parser, BROKER);
    return parser->target ? 0 : -1;
}

static int begin_credential(struct parser *parser, const char *name, struct error *err)
{
    struct config *config = parser->config;

    if (text_check_name("the credential's name", name, err) < 0)
        return -1;
    if (config_credential(config, name))
        return error_set(err, ERROR_INVALID, "there is already a [" CREDENTIAL " %s]", name);
    config->credentials =
        g_renew(struct config_credential, config->credentials, config->credential_count + 1);
    config->credentials[config->credential_count] =
        (struct config_credential){ .name = g_strdup(name) };
    parser->target = &config->credentials[config->credential_count++];
    set_defaults(parser, CREDENTIAL);
    return 0;
}

static int end_section(const struct parser *parser, struct error *err)
{
    for (size_t i = 0; parser->section && i < COUNT_OF(settings); i++)
        if (settings[i].fallback == REQUIRED && !parser->set_on_line[i] &&
            strcmp(settings[i].section, parser->section) == 0)
            return error_set(err, ERROR_INVALID, CONFIG_FILE " line %d: this [%s] needs '%s'",
                             parser->section_line, parser->section, settings[i].key);
    return 0;
}

static const char *unquoted(char *value)
{
    size_t length = strlen(value);

    if (length < 2 || !strchr("\"'", value[0]) || strchr(value + 1, value[0]) != value + length - 1)
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

static int parse_section(struct parser *parser, char *line, int number, struct error *err)
{
    if (!g_str_has_suffix(line, "]"))
        return error_set(err, ERROR_INVALID, "a section's name must end with ']'");
    line[strlen(line) - 1] = '\0';

    g_autofree char *title = text_trimmed(line + 1);
    g_autofree char *kind = g_strndup(title, strcspn(title, " \t\xc2"));
    g_autofree char *name = text_trimmed(title + strlen(kind));
    parser->section_line = number;
    parser->target = parser->config;
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (g_ascii_strcasecmp(kind, settings[i].section) != 0)
            continue;
        parser->section = settings[i].section;
        if (strcmp(parser->section, CREDENTIAL) == 0)
            return begin_credential(parser, unquoted(name), err);
        if (strcmp(parser->section, BROKER) == 0)
            return begin_broker(parser, unquoted(name), err);
        if (strcmp(parser->section, NETWORK) == 0)
            parser->target = parser->config->network;
        if (!*name)
            return 0;
    }
    return error_set(err, ERROR_INVALID, "unknown section [%s]", title);
}

static int parse_setting(struct parser *parser, char *line, int number, struct error *err)
{
    g_autoptr(GString) known = g_string_new(NULL);
    char *equals = strchr(line, '=');

    if (!equals)
        return error_set(err, ERROR_INVALID, "expected KEY = VALUE or [SECTION]");
    *equals = '\0';

    g_autofree char *key = text_trimmed(line);
    g_autofree char *value = text_trimmed(equals + 1);

    if (!parser->section)
        return error_set(err, ERROR_INVALID, "'%s' comes before any [SECTION]", key);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const struct setting *setting = &settings[i];

        if (strcmp(setting->section, parser->section) != 0)
            continue;
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", setting->key);
        if (g_ascii_strcasecmp(key, setting->key) != 0)
            continue;
        if (parser->set_on_line[i])
            return error_set(err, ERROR_INVALID, "%s is already set on line %d", key,
                             parser->set_on_line[i]);
        parser->set_on_line[i] = number;
        const char *text = unquoted(value);
        /* An empty value keeps the default, since the docs show an unset setting as "key =". */
        if (!*text && setting->fallback == OPTIONAL)
            return 0;
        if (setting->parse(text, (char *)parser->target + setting->offset, err) < 0)
            return error_wrap(err, "%s", key);
        return 0;
    }
    return error_set(err, ERROR_INVALID, "unknown key '%s'; [%s] has %s", key, parser->section,
                     known->str);
}

/* A comment starts a line, or follows a space outside quotation marks. */
static char *without_comment(char *line)
{
    for (char *at = line, quote = 0; *at; at++) {
        if (*at == '\\' && at[1] && quote != '\'') {
            at++;
        } else if (quote ? *at == quote : *at == '"' || *at == '\'') {
            quote = (char)(quote ? 0 : *at);
        } else if (!quote && (*at == '#' || *at == ';') &&
                   (at == line || g_ascii_isspace(at[-1]))) {
            *at = '\0';
            break;
        }
    }
    return g_strchomp(line);
}

static int check_budget(const struct config *config, struct error *err)
{
    g_autofree char *reserve = text_size((uint64_t)config->min_free_memory_bytes);

    if (config->max_memory_bytes && config->max_memory_bytes <= config->min_free_memory_bytes)
        return error_set(err, ERROR_INVALID,
                         CONFIG_FILE ": max_memory under [limits] must be more than "
                                     "min_free_memory, which keeps %s of it free",
                         reserve);
    return 0;
}

static int check_cluster(const struct config_cluster *cluster, struct error *err)
{
    if (!cluster->etcd != !cluster->s3)
        return error_set(err, ERROR_INVALID, CONFIG_FILE ": [cluster] needs both 'etcd' and 's3'");
    return 0;
}

int config_parse(GBytes *file, struct config *out, struct error *err)
{
    struct parser parser = { .config = out, .target = out };
    g_auto(GStrv) lines = text_lines(file, err);

    *out = (struct config){ .network = config_network_new() };
    if (!lines)
        return error_wrap(err, CONFIG_FILE);
    set_defaults(&parser, NULL);
    for (int i = 0; lines[i]; i++) {
        char *line = without_comment(lines[i]);

        if (line[0] == '[' && end_section(&parser, err) < 0)
            return -1;
        if (line[0] &&
            (line[0] == '[' ? parse_section : parse_setting)(&parser, line, i + 1, err) < 0)
            return error_wrap(err, CONFIG_FILE " line %d", i + 1);
    }
    if (end_section(&parser, err) < 0 || check_cluster(&out->cluster, err) < 0)
        return -1;
    return check_budget(out, err);
}

static void cluster_clear(struct config_cluster *cluster)
{
    char *texts[] = { cluster->etcd,       cluster->etcd_ca_file, cluster->etcd_certificate,
                      cluster->etcd_key,   cluster->s3,           cluster->s3_region,
                      cluster->s3_ca_file, cluster->name,         cluster->node,
                      cluster->key_file,   cluster->listen,       cluster->advertise };

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        g_free(texts[i]);
}

void config_clear(struct config *config)
{
    cluster_clear(&config->cluster);
    for (size_t i = 0; i < config->credential_count; i++) {
        g_free(config->credentials[i].name);
        g_free(config->credentials[i].issue);
        g_free(config->credentials[i].revoke);
    }
    g_free(config->credentials);
    g_free(config->listen);
    g_free(config->mirror);
    g_free(config->build_allow);
    g_free(config->domain);
    g_free(config->tls_certificate);
    g_free(config->tls_key);
    g_clear_pointer(&config->network, config_network_unref);
    *config = (struct config){ 0 };
}

const struct config_credential *config_credential(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->credential_count; i++)
        if (strcmp(config->credentials[i].name, name) == 0)
            return &config->credentials[i];
    return NULL;
}

int config_load(int home_dir, struct config *out, struct error *err)
{
    g_autoptr(GBytes) file = file_read(home_dir, CONFIG_FILE, CONFIG_MAX_BYTES, err);

    if (!file && err->errnum != ENOENT)
        return -1;
    if (!file)
        file = g_bytes_new_static("", 0);
    return config_parse(file, out, err);
}
