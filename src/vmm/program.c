#include "vmm/program.h"

#include "base/scope.h"
#include "base/tool_output.h"

#include <glib.h>
#include <sys/stat.h>

struct snapshot_version snapshot_version_parse(const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text + (*text == 'v'), ".", 3);
    guint64 major;
    guint64 minor;

    if (g_strv_length(parts) < 2 ||
        !g_ascii_string_to_unsigned(parts[0], 10, 1, G_MAXINT, &major, NULL) ||
        !g_ascii_string_to_unsigned(parts[1], 10, 0, G_MAXINT, &minor, NULL))
        return (struct snapshot_version){ 0 };
    return (struct snapshot_version){ (int)major, (int)minor };
}

struct snapshot_version snapshot_version_from_json(const json_t *text)
{
    return snapshot_version_parse(json_is_string(text) ? json_string_value(text) : "");
}

json_t *snapshot_version_to_json(struct snapshot_version version)
{
    return version.major ? json_sprintf("%d.%d", version.major, version.minor) : NULL;
}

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

struct snapshot_version program_snapshot_version(const struct vmm_program *program,
                                                 const char *path)
{
    const char *const argv[] = { path, program->snapshot_version_option, NULL };
    struct error ignored;
    g_auto(GStrv) lines = argv[1] ? tool_output(argv, path, &ignored) : NULL;
    struct snapshot_version version = { 0 };

    for (char **line = lines; line && *line && !version.major; line++)
        version = snapshot_version_parse(*line);
    return version;
}

/*
 * Returns the paths of the usable binaries, the usual one first. If any binary is not usable, `why`
 * says so for one of them; otherwise it is left alone.
 */
static GPtrArray *list_binaries(const struct vmm_program *program, struct error *why)
{
    const char *older = program->older_variable ? g_getenv(program->older_variable) : NULL;
    g_auto(GStrv) commands = g_strsplit(older ? older : "", ":", -1);
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    char *usual = program_find(program, why);

    if (usual)
        g_ptr_array_add(paths, usual);
    for (char **command = commands; *command; command++) {
        g_autofree char *found = **command ? g_find_program_in_path(*command) : NULL;
        g_autofree char *version = found ? checked_version(program, found, why) : NULL;

        if (version)
            g_ptr_array_add(paths, g_canonicalize_filename(found, NULL));
        else if (**command && !found)
            error_set(why, ERROR_UNSUPPORTED,
                      "%s names %s, which was not found or is not executable",
                      program->older_variable, *command);
    }
    return paths;
}

char *program_find_by_size(const struct vmm_program *program, int64_t bytes)
{
    struct error ignored;
    g_autoptr(GPtrArray) paths = list_binaries(program, &ignored);
    struct stat status;

    for (guint i = 0; i < paths->len; i++)
        if (stat(paths->pdata[i], &status) == 0 && status.st_size == bytes)
            return g_strdup(paths->pdata[i]);
    return NULL;
}

char *program_find_for(const struct vmm_program *program, struct snapshot_version saved,
                       int64_t binary_bytes, struct error *err)
{
    struct error unusable = { 0 };

    if (!program->older_variable || !saved.major) {
        char *same = program->older_variable && binary_bytes
                         ? program_find_by_size(program, binary_bytes)
                         : NULL;

        return same ? same : program_find(program, err);
    }

    g_autoptr(GPtrArray) paths = list_binaries(program, &unusable);
    for (guint i = 0; i < paths->len; i++)
        if (snapshot_version_loads(program_snapshot_version(program, paths->pdata[i]), saved))
            return g_strdup(paths->pdata[i]);
    error_set(err, ERROR_UNSUPPORTED,
              "its memory has snapshot version %d.%d, which no %s here loads (%s); name the binary "
              "that saved it in %s, and restart the daemon",
              saved.major, saved.minor, program->title,
              unusable.message[0] ? unusable.message : "each release has its own",
              program->older_variable);
    return NULL;
}

json_t *program_list_snapshot_versions(const struct vmm_program *program)
{
    struct error ignored;
    g_autoptr(GPtrArray) paths = list_binaries(program, &ignored);
    json_t *versions = json_array();

    for (guint i = 0; i < paths->len; i++) {
        json_t *text = snapshot_version_to_json(program_snapshot_version(program, paths->pdata[i]));

        if (text)
            json_array_append_new(versions, text);
    }
    return versions;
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

int64_t program_fingerprint_bytes(const char *fingerprint)
{
    g_auto(GStrv) words = g_strsplit(fingerprint ? fingerprint : "", " ", -1);
    guint count = g_strv_length(words);

    return count < 3 ? 0 : g_ascii_strtoll(words[count - 2], NULL, 10);
}
