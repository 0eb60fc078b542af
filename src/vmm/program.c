#include "vmm/program.h"

#include "base/scope.h"
#include "base/tool_output.h"

#include <glib.h>
#include <sys/stat.h>

bool program_is_chosen(const struct vmm_program *program)
{
    return g_getenv(program->variable) && *g_getenv(program->variable);
}

static char *locate(const struct vmm_program *program, struct error *err)
{
    bool chosen = program_is_chosen(program);
    const char *command = chosen ? g_getenv(program->variable) : program->command;
    g_autofree char *found = g_find_program_in_path(command);

    if (found)
        return g_canonicalize_filename(found, NULL);
    if (chosen)
        error_set(err, ERROR_UNSUPPORTED, "%s names %s, which was not found or is not executable",
                  program->variable, command);
    else
        error_set(err, ERROR_UNSUPPORTED, "%s was not found; %s", command, program->where_to_get);
    return NULL;
}

static bool is_too_old(const struct vmm_program *program, const char *version)
{
    for (size_t i = 0; i < COUNT_OF(program->oldest); i++) {
        char *rest;
        long number = strtol(version, &rest, 10);

        if (number != program->oldest[i])
            return number < program->oldest[i];
        version = rest + (*rest == '.');
    }
    return false;
}

static char *checked_version(const struct vmm_program *program, const char *path, struct error *err)
{
    const char *const argv[] = { path, "--version", NULL };
    g_auto(GStrv) lines = tool_output(argv, path, err);

    for (char **line = lines; line && *line; line++) {
        const char *found = strstr(*line, program->before_version);

        if (!found)
            continue;
        found += strlen(program->before_version);
        g_autofree char *version = g_strndup(found, strspn(found, "0123456789."));
        if (!is_too_old(program, version))
            return TAKE(version);
        error_set(err, ERROR_UNSUPPORTED, "%s is %s %s, and ramet needs %d.%d.%d or later; %s",
                  path, program->title, version, program->oldest[0], program->oldest[1],
                  program->oldest[2], program->where_to_get);
        return NULL;
    }
    if (lines)
        error_set(err, ERROR_UNSUPPORTED, "%s --version printed no version of %s", path,
                  program->title);
    return NULL;
}

char *program_find(const struct vmm_program *program, struct error *err)
{
    g_autofree char *path = locate(program, err);
    g_autofree char *version = path ? checked_version(program, path, err) : NULL;

    return version ? TAKE(path) : NULL;
}

char *program_describe(const struct vmm_program *program, struct error *err)
{
    g_autofree char *path = locate(program, err);
    g_autofree char *version = path ? checked_version(program, path, err) : NULL;

    return version ? g_strdup_printf("%s %s at %s", program->title, version, path) : NULL;
}

char *program_fingerprint(const struct vmm_program *program, struct error *err)
{
    g_autofree char *path = locate(program, err);
    struct stat status;

    if (path && stat(path, &status) == 0)
        return g_strdup_printf("%s %ld %ld", path, status.st_size, status.st_mtime);
    if (path)
        error_sys(err, errno, "%s", path);
    return NULL;
}
