/* The file is parsed here because GKeyFile cannot say on which line a key stands. */
#include "config/config.h"

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

#include <stddef.h>

enum { CONFIG_MAX_BYTES = 1024 * 1024 };

#define DAY_MS INT64_C(86400000)
#define CREDENTIAL "credential"
#define BROKER "broker"
#define NETWORK "network"
#define CLUSTER "cluster"

static int parse_large_count(const char *text, void *out, struct error *err)
{
    return text_parse_count(text, 1, 100000000, out, err);
}

static int parse_ready(const char *text, void *out, struct error *err)
{
    return text_parse_count(text, 0, 100, out, err);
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

static int parse_log_format(const char *text, void *out, struct error *err)
{
    return setting_parse_either(text, "text", "json", out, err);
}

static int parse_tls(const char *text, void *out, struct error *err)
{
    return setting_parse_either(text, "auto", "proxy", out, err);
}

static int parse_domain(const char *text, void *out, struct error *err)
{
    if (!g_regex_match_simple("^[a-z0-9][a-z0-9.-]*(:[0-9]+)?$", text, G_REGEX_CASELESS, 0))
        return error_set(err, ERROR_INVALID,
                         "write NAME or NAME:PORT, as in sandboxes.example.com");
    return setting_parse_text(text, out, err);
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

static int parse_hosts(const char *text, void *out, struct error *err)
{
    char **hosts = *(char ***)out = g_regex_split_simple("[,\\s\\x{a0}]+", text, 0, 0);

    for (; *hosts; hosts++)
        if (!g_hostname_is_ip_address(*hosts) && !g_regex_match_simple("^[\\w.-]*$", *hosts, 0, 0))
            return error_set(
                err, ERROR_INVALID,
                "write names or addresses in ASCII, without a scheme, a port or quotes");
    return 0;
}

#define GLOBAL(member) offsetof(struct config, member)
#define RATE(which) GLOBAL(rates.per_second[which])
#define NAMED(member) offsetof(struct config_credential, member)

static const struct setting general_settings[] = {
    { "limits", "max_sandboxes", GLOBAL(max_sandboxes), 512, setting_parse_count },
    { "limits", "overcommit", GLOBAL(overcommit), 16, setting_parse_count },
    { "limits", "max_memory", GLOBAL(max_memory_bytes), 0, setting_parse_size },
    { "limits", "min_free_memory", GLOBAL(min_free_memory_bytes), 512 * MIB, setting_parse_size },
    { "limits", "min_free_disk", GLOBAL(min_free_disk_bytes), 256 * MIB, setting_parse_size },
    { "limits", "max_connections", GLOBAL(max_connections), 4096, setting_parse_count },
    { "limits", "max_image_size", GLOBAL(max_image_bytes), 64 * GIB, setting_parse_size },
    { "limits", "max_image_entries", GLOBAL(max_image_entries), 2000000, parse_large_count },
    { "limits", "reseal_timeout", GLOBAL(reseal_timeout_ms), 30000, setting_parse_timeout },
    { "limits", "hook_timeout", GLOBAL(hook_timeout_ms), 30000, setting_parse_timeout },
    { "sandbox", "disk_rate", RATE(RATE_DISK_BYTES), 0, parse_disk_rate },
    { "sandbox", "disk_iops", RATE(RATE_DISK_OPERATIONS), 0, parse_disk_iops },
    { "sandbox", "network_rate", RATE(RATE_NETWORK_BYTES), 0, parse_network_rate },
    { "store", "max_size", GLOBAL(store_max_bytes), 0, setting_parse_size },
    { "store", "min_free", GLOBAL(store_min_free_bytes), 512 * MIB, setting_parse_size },
    { "store", "memory_cache", GLOBAL(memory_cache_bytes), 4 * GIB, setting_parse_size },
    { "store", "boot_cache", GLOBAL(boot_cache_bytes), 20 * GIB, setting_parse_size },
    { "store", "build_cache", GLOBAL(build_cache_bytes), 20 * GIB, setting_parse_size },
    { "store", "download_cache", GLOBAL(download_cache_bytes), 10 * GIB, setting_parse_size },
    { "pool", "ready", GLOBAL(pool_ready), 2, parse_ready },
    { "pool", "idle", GLOBAL(pool_idle_ms), 600000, setting_parse_timeout },
    { "pool", "max_memory", GLOBAL(pool_max_bytes), GIB, setting_parse_size },
    { "pool", "spare_vmms", GLOBAL(spare_vmms), 32, parse_ready },
    { "fork", "allow_shared", GLOBAL(allow_shared), false, setting_parse_switch },
    { "history", "enabled", GLOBAL(history.enabled), true, setting_parse_switch },
    { "history", "keep", GLOBAL(history.keep_ms), 7 * DAY_MS, setting_parse_timeout },
    { "history", "max_size", GLOBAL(history.max_bytes), GIB, setting_parse_size },
    { "history", "max_sandbox_size", GLOBAL(history.sandbox_bytes), 64 * MIB, setting_parse_size },
    { "jail", "enabled", GLOBAL(jail_enabled), true, setting_parse_switch },
    { "log", "format", GLOBAL(log_json), false, parse_log_format },
    { "log", "requests", GLOBAL(log_requests), false, setting_parse_switch },
    { "api", "listen", GLOBAL(listen), SETTING_OPTIONAL, setting_parse_text },
    { "api", "domain", GLOBAL(domain), SETTING_OPTIONAL, parse_domain },
    { "api", "tls", GLOBAL(proxy_ends_tls), false, parse_tls },
    { "api", "tls_names", GLOBAL(tls_names), SETTING_OPTIONAL, parse_hosts },
    { "api", "tls_certificate", GLOBAL(tls_certificate), SETTING_OPTIONAL, setting_parse_file },
    { "api", "tls_key", GLOBAL(tls_key), SETTING_OPTIONAL, setting_parse_file },
    { "images", "redirect_hosts", GLOBAL(redirect_hosts), SETTING_OPTIONAL, parse_hosts },
    { "images", "mirror", GLOBAL(mirror), SETTING_OPTIONAL, setting_parse_text },
    { "builds", "network", GLOBAL(build_public), true, setting_parse_network_mode },
    { "builds", "allow", GLOBAL(build_allow), SETTING_OPTIONAL, setting_parse_text },
    { "builds", "step_timeout", GLOBAL(build_step_timeout_ms), 3600000, setting_parse_timeout },
    { "builds", "ready_timeout", GLOBAL(build_ready_timeout_ms), 600000, setting_parse_timeout },
    { CREDENTIAL, "issue", NAMED(issue), SETTING_REQUIRED, parse_command },
    { CREDENTIAL, "revoke", NAMED(revoke), 0, parse_command },
    { CREDENTIAL, "timeout", NAMED(timeout_ms), CONFIG_CREDENTIAL_TIMEOUT_MS,
      setting_parse_timeout },
    { 0 },
};

struct parsed_setting {
    const struct setting *setting;
    int line; /* 0 until the file has set it */
};

struct parser {
    struct config *config;
    const char *section;
    int section_line;
    void *target;     /* the struct that the current section's offsets refer to */
    GArray *settings; /* of struct parsed_setting */
};

static GArray *all_settings(void)
{
    const struct setting *tables[] = { general_settings, config_cluster_settings,
                                       config_network_settings };
    GArray *all = g_array_new(false, true, sizeof(struct parsed_setting));

    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct setting *setting = tables[i]; setting->key; setting++)
            g_array_append_vals(all, &(struct parsed_setting){ .setting = setting }, 1);
    return all;
}

static const struct setting *setting_at(const struct parser *parser, size_t i)
{
    return g_array_index(parser->settings, struct parsed_setting, i).setting;
}

static int *line_of(const struct parser *parser, size_t i)
{
    return &g_array_index(parser->settings, struct parsed_setting, i).line;
}

static bool is_named(const char *section)
{
    return strcmp(section, CREDENTIAL) == 0 || strcmp(section, BROKER) == 0;
}

/* Returns the struct that the offsets of an unnamed section refer to. */
static void *target_of(struct config *config, const char *section)
{
    if (strcmp(section, NETWORK) == 0)
        return config->network;
    return strcmp(section, CLUSTER) == 0 ? (void *)&config->cluster : config;
}

/* Sets the defaults of one kind of named section, or, given NULL, of all unnamed sections. */
static void set_defaults(struct parser *parser, const char *section)
{
    for (size_t i = 0; i < parser->settings->len; i++) {
        const struct setting *setting = setting_at(parser, i);

        if (section ? strcmp(setting->section, section) != 0 : is_named(setting->section))
            continue;

        char *target = section ? parser->target : target_of(parser->config, setting->section);
        *line_of(parser, i) = 0;
        if (setting->fallback > 0)
            *(int64_t *)(target + setting->offset) = setting->fallback;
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
    for (size_t i = 0; parser->section && i < parser->settings->len; i++)
        if (setting_at(parser, i)->fallback == SETTING_REQUIRED && !*line_of(parser, i) &&
            strcmp(setting_at(parser, i)->section, parser->section) == 0)
            return error_set(err, ERROR_INVALID, CONFIG_FILE " line %d: this [%s] needs '%s'",
                             parser->section_line, parser->section, setting_at(parser, i)->key);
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
    for (size_t i = 0; i < parser->settings->len; i++) {
        if (g_ascii_strcasecmp(kind, setting_at(parser, i)->section) != 0)
            continue;
        parser->section = setting_at(parser, i)->section;
        if (strcmp(parser->section, CREDENTIAL) == 0)
            return begin_credential(parser, unquoted(name), err);
        if (strcmp(parser->section, BROKER) == 0)
            return begin_broker(parser, unquoted(name), err);
        parser->target = target_of(parser->config, parser->section);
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
    for (size_t i = 0; i < parser->settings->len; i++) {
        const struct setting *setting = setting_at(parser, i);

        if (strcmp(setting->section, parser->section) != 0)
            continue;
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", setting->key);
        if (g_ascii_strcasecmp(key, setting->key) != 0)
            continue;
        if (*line_of(parser, i))
            return error_set(err, ERROR_INVALID, "%s is already set on line %d", key,
                             *line_of(parser, i));
        *line_of(parser, i) = number;
        const char *text = unquoted(value);
        /* An empty value keeps the default, since the docs show an unset setting as "key =". */
        if (!*text && setting->fallback == SETTING_OPTIONAL)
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

int config_parse(GBytes *file, struct config *out, struct error *err)
{
    g_autoptr(GArray) settings = all_settings();
    struct parser parser = { .config = out, .settings = settings };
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
    if (end_section(&parser, err) < 0 || config_cluster_check(&out->cluster, err) < 0)
        return -1;
    return check_budget(out, err);
}

void config_clear(struct config *config)
{
    config_cluster_clear(&config->cluster);
    for (size_t i = 0; i < config->credential_count; i++) {
        g_free(config->credentials[i].name);
        g_free(config->credentials[i].issue);
        g_free(config->credentials[i].revoke);
    }
    g_free(config->credentials);
    g_free(config->listen);
    g_free(config->mirror);
    g_strfreev(config->tls_names);
    g_strfreev(config->redirect_hosts);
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
