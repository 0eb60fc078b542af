#include "cli/env_file.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>

enum { ENV_FILE_MAX_BYTES = 1024 * 1024 };

/* Values are often secrets, so no error message quotes a value. */
static int set_variable(json_t *env, const char *name, const char *value, struct error *err)
{
    if (!*name || strpbrk(name, " \t\n"))
        return error_set(err, ERROR_INVALID, "expected NAME=VALUE, with no space in NAME");
    value = value ? value : g_getenv(name);
    if (value && json_object_set_new(env, name, json_string(value)) < 0)
        return error_set(err, ERROR_INVALID, "the variable %s is not UTF-8 text", name);
    return 0;
}

int env_file_parse(GBytes *file, json_t *env, struct error *err)
{
    g_auto(GStrv) lines = text_lines(file, err);

    for (int i = 0; lines && lines[i]; i++) {
        const char *line = lines[i];

        if (line[0] == '\0' || line[0] == '#')
            continue;
        if (g_str_has_prefix(line, "export "))
            line += strlen("export ");

        g_auto(GStrv) parts = g_strsplit(line, "=", 2);
        g_autofree char *name = text_trimmed(parts[0]);
        g_autofree char *value = parts[1] ? text_trimmed(parts[1]) : NULL;
        if (set_variable(env, name, value, err) < 0)
            return error_wrap(err, "line %d", i + 1);
    }
    return lines ? 0 : -1;
}

static int add_file(const char *path, json_t *env, struct error *err)
{
    /* Any kind of file is accepted, because a shell's <(...) is a pipe. */
    AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_sys(err, errno, "--env-file %s", path);

    g_autoptr(GBytes) file = file_read_fd(fd, "the file", ENV_FILE_MAX_BYTES, err);
    if (!file || env_file_parse(file, env, err) < 0)
        return error_wrap(err, "--env-file %s", path);
    return 0;
}

json_t *env_from_args(const struct args *args, struct error *err)
{
    AUTO_JSON *env = json_object();

    for (const char *const *path = args_all(args, "env-file"); *path; path++)
        if (add_file(*path, env, err) < 0)
            return NULL;
    for (const char *const *entry = args_all(args, "env"); *entry; entry++) {
        g_auto(GStrv) parts = g_strsplit(*entry, "=", 2);

        if (set_variable(env, parts[0] ? parts[0] : "", parts[0] ? parts[1] : NULL, err) < 0) {
            error_wrap(err, "-e");
            return NULL;
        }
    }
    return TAKE(env);
}
