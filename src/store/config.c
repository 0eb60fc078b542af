/* Parsed here because GKeyFile cannot say on which line a key stands. */
#include "store/config.h"

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

#include <stddef.h>

#define CONFIG_FILE "config.ini"

enum { CONFIG_MAX_BYTES = 1024 * 1024 };

static int parse_count(const char *text, int64_t *out, struct error *err)
{
    return text_parse_count(text, 1, 100000, out, err);
}

static int parse_timeout(const char *text, int64_t *out, struct error *err)
{
    if (text_parse_duration(text, out, err) < 0)
        return -1;
    return *out > 0 ? 0 : error_set(err, ERROR_INVALID, "the time must be more than zero");
}

static int parse_ready(const char *text, int64_t *out, struct error *err)
{
    return text_parse_count(text, 0, 100, out, err);
}

static int parse_size(const char *text, int64_t *out, struct error *err)
{
    uint64_t bytes = 0;

    if (strcmp(text, "0") != 0 && text_parse_size(text, &bytes, err) < 0)
        return -1;
    *out = (int64_t)bytes;
    return 0;
}

static const struct setting {
    const char *section;
    const char *key;
    size_t offset;
    int64_t fallback;
    int (*parse)(const char *text, int64_t *out, struct error *err);
} settings[] = {
    { "limits", "max_sandboxes", offsetof(struct config, max_sandboxes), 512, parse_count },
    { "limits", "reseal_timeout", offsetof(struct config, reseal_timeout_ms), 30000,
      parse_timeout },
    { "store", "max_size", offsetof(struct config, store_max_bytes), 0, parse_size },
    { "store", "min_free", offsetof(struct config, store_min_free_bytes), 512 * MIB, parse_size },
    { "store", "memory_cache", offsetof(struct config, memory_cache_bytes), 8 * GIB, parse_size },
    { "pool", "ready", offsetof(struct config, pool_ready), 2, parse_ready },
    { "pool", "idle", offsetof(struct config, pool_idle_ms), 600000, parse_timeout },
    { "pool", "max_memory", offsetof(struct config, pool_max_bytes), GIB, parse_size },
};

struct parser {
    struct config *config;
    const char *section;
    int set_on_line[COUNT_OF(settings)];
};

static int64_t *field(struct config *config, const struct setting *setting)
{
    return (int64_t *)((char *)config + setting->offset);
}

static int parse_section(struct parser *parser, char *line, struct error *err)
{
    if (!g_str_has_suffix(line, "]"))
        return error_set(err, ERROR_INVALID, "a section's name must end with ']'");
    line[strlen(line) - 1] = '\0';

    const char *name = g_strstrip(line + 1);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (g_ascii_strcasecmp(name, settings[i].section) == 0) {
            parser->section = settings[i].section;
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID, "unknown section [%s]", name);
}

static const char *unquoted(char *value)
{
    size_t length = strlen(value);

    if (length < 2 || !strchr("\"'", value[0]) || value[length - 1] != value[0])
        return value;
    value[length - 1] = '\0';
    return value + 1;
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
        if (setting->parse(unquoted(value), field(parser->config, setting), err) < 0)
            return error_wrap(err, "%s", key);
        return 0;
    }
    return error_set(err, ERROR_INVALID, "unknown key '%s'; [%s] has %s", key, parser->section,
                     known->str);
}

/* A comment starts a line, or follows a space. */
static char *without_comment(char *line)
{
    for (char *at = line; *at; at++) {
        if ((*at == '#' || *at == ';') && (at == line || g_ascii_isspace(at[-1]))) {
            *at = '\0';
            break;
        }
    }
    return g_strchomp(line);
}

int config_parse(GBytes *file, struct config *out, struct error *err)
{
    struct parser parser = { .config = out };
    g_auto(GStrv) lines = text_lines(file, err);

    if (!lines)
        return error_wrap(err, CONFIG_FILE);
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        *field(out, &settings[i]) = settings[i].fallback;
    for (int i = 0; lines[i]; i++) {
        char *line = without_comment(lines[i]);

        if (line[0] && (line[0] == '[' ? parse_section(&parser, line, err)
                                       : parse_setting(&parser, line, i + 1, err)) < 0)
            return error_wrap(err, CONFIG_FILE " line %d", i + 1);
    }
    return 0;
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
