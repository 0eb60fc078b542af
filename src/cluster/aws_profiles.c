#include "cluster/aws_profiles.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>

enum { FILE_MAX_BYTES = 16 * 1024 * 1024 };

/* Drops a comment, which begins the line or follows a space. */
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

/* Trims a name or a value, and takes it out of any quotation marks. */
static char *bare(const char *text)
{
    g_autofree char *trimmed = text_trimmed(text);
    size_t length = strlen(trimmed);

    if (length >= 2 && strchr("\"'", trimmed[0]) && trimmed[length - 1] == trimmed[0])
        return g_strndup(trimmed + 1, length - 2);
    return TAKE(trimmed);
}

/* Returns the profile that a section is for, or NULL for a section of another kind. */
static json_t *open_section(char *title, bool is_config, json_t *profiles)
{
    static const char prefix[] = "profile";

    g_strstrip(title);

    bool prefixed =
        is_config && g_str_has_prefix(title, prefix) && g_ascii_isspace(title[strlen(prefix)]);
    g_autofree char *name = bare(prefixed ? title + strlen(prefix) : title);
    if (is_config && !prefixed && strcmp(name, "default") != 0)
        return NULL;
    if (!json_object_get(profiles, name))
        json_object_set_new(profiles, name, json_object());
    return json_object_get(profiles, name);
}

/* GKeyFile refuses these files' comments and nested settings. */
int aws_profiles_parse(GBytes *file, bool is_config, json_t *profiles, struct error *err)
{
    g_auto(GStrv) lines = text_lines(file, err);
    json_t *profile = NULL;

    for (size_t i = 0; lines && lines[i]; i++) {
        char *line = without_comment(lines[i]);
        char *end = line[0] == '[' ? strchr(line, ']') : strpbrk(line, "=:");

        if (!*line)
            continue;
        if (!end) /* The line may have a secret, so it is not shown. */
            return error_set(err, ERROR_INVALID, "line %zu is neither [NAME] nor KEY = VALUE",
                             i + 1);
        *end = '\0';
        if (line[0] == '[') {
            profile = open_section(line + 1, is_config, profiles);
            continue;
        }

        g_autofree char *written = bare(line);
        g_autofree char *key = g_ascii_strdown(written, -1);
        g_autofree char *value = bare(end + 1);
        if (profile && *value)
            json_object_set_new(profile, key, json_text(value));
    }
    return lines ? 0 : -1;
}

static int add_file(const char *path, bool is_config, json_t *profiles, struct error *err)
{
    /* AWS_CONFIG_FILE=/dev/null is the usual way to have no file. */
    if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return 0;

    g_autoptr(GBytes) file = file_read(AT_FDCWD, path, FILE_MAX_BYTES, err);
    if (!file)
        return error_as(err, ERROR_INVALID);
    return aws_profiles_parse(file, is_config, profiles, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

json_t *aws_profiles_read(const char *config_path, const char *credentials_path, struct error *err)
{
    AUTO_JSON *profiles = json_object();

    if (add_file(config_path, true, profiles, err) < 0 ||
        add_file(credentials_path, false, profiles, err) < 0)
        return NULL;
    return TAKE(profiles);
}
