/* build. */
#include "base/file.h"
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/cmd/creation.h"
#include "cli/docker_login.h"
#include "cli/dockerignore.h"
#include "cli/output.h"
#include "client/copy.h"

#include <fcntl.h>

enum { FILE_MAX_BYTES = 1024 * 1024, SECRET_MAX_BYTES = 500 * 1024 };

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static char *find_dockerfile(const struct args *args)
{
    g_autofree char *usual = g_build_filename(args->words[0], "Dockerfile", NULL);

    if (args_text(args, "file"))
        return g_strdup(args_text(args, "file"));
    for (const char *const *name = (const char *[]){ "dockerfile", "Containerfile", NULL };
         *name && !exists(usual); name++) {
        g_autofree char *other = g_build_filename(args->words[0], *name, NULL);

        if (exists(other))
            return TAKE(other);
    }
    return TAKE(usual);
}

static json_t *read_dockerfile(const char *path, struct error *err)
{
    g_autoptr(GBytes) file = strcmp(path, "-") == 0
                                 ? file_read_fd(STDIN_FILENO, "the Dockerfile", FILE_MAX_BYTES, err)
                                 : file_read(AT_FDCWD, path, FILE_MAX_BYTES, err);
    g_autofree char *text = file ? text_of_file(file, err) : NULL;

    if (file && !text)
        error_wrap(err, "%s", path);
    return text ? json_string(text) : NULL;
}

/* A file that is named after the Dockerfile comes before the context's own. */
static GPtrArray *read_ignored(const char *folder, const char *dockerfile, struct error *err)
{
    g_autofree char *own = g_strconcat(dockerfile, ".dockerignore", NULL);
    g_autofree char *usual = g_build_filename(folder, ".dockerignore", NULL);
    const char *path = exists(own) ? own : usual;
    g_autoptr(GBytes) file =
        exists(path) ? file_read(AT_FDCWD, path, FILE_MAX_BYTES, err) : g_bytes_new(NULL, 0);
    GPtrArray *patterns = file ? dockerignore_parse(file, err) : NULL;

    if (file && !patterns)
        error_wrap(err, "%s", path);
    return patterns;
}

/* A bare NAME takes the value that it has here, and is left out if it has none. */
static json_t *read_arguments(const struct args *args, struct error *err)
{
    AUTO_JSON *arguments = json_object();

    for (const char *const *given = args_all(args, "build-arg"); *given; given++) {
        g_auto(GStrv) parts = g_strsplit(*given, "=", 2);
        const char *value = !parts[0] ? "" : parts[1] ? parts[1] : g_getenv(parts[0]);

        if (value && (!parts[0] || !parts[0][0] ||
                      json_object_set_new(arguments, parts[0], json_string(value)) < 0)) {
            error_set(err, ERROR_INVALID, "--build-arg needs NAME=VALUE in UTF-8");
            return NULL;
        }
    }
    return TAKE(arguments);
}

static GBytes *secret_value(const json_t *fields, struct error *err)
{
    const char *id = json_get_text(fields, "id");
    const char *source = json_get_text(fields, json_get_text(fields, "src") ? "src" : "source");
    const char *variable = json_get_text(fields, "env");
    const char *name = variable ? variable : source ? source : id;
    const char *value = g_getenv(name);

    if (variable || g_strcmp0(json_get_text(fields, "type"), "env") == 0 || (value && !source)) {
        if (!value)
            error_set(err, ERROR_INVALID, "the variable %s is not set", name);
        return value ? g_bytes_new(value, strlen(value)) : NULL;
    }

    /* The file may be a pipe, as from a password manager. */
    AUTO(closep) int fd = open(name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_sys(err, errno, "open %s", name);
    return fd < 0 ? NULL : file_read_fd(fd, "it", SECRET_MAX_BYTES, err);
}

static int add_secret(json_t *secrets, const char *option, struct error *err)
{
    static const char *const keys[] = { "id", "src", "source", "env", "type", NULL };
    g_auto(GStrv) items = g_strsplit(option, ",", -1);
    AUTO_JSON *fields = json_object();
    bool proper = true;

    for (char **item = items; proper && *item; item++) {
        g_auto(GStrv) parts = g_strsplit(*item, "=", 2);

        proper = parts[0] && parts[1] && g_strv_contains(keys, parts[0]) &&
                 json_object_set_new(fields, parts[0], json_string(parts[1])) == 0;
    }
    /* The option is not quoted, since a user may have put the secret itself there. */
    if (!proper || !json_get_text(fields, "id"))
        return error_set(err, ERROR_INVALID,
                         "--secret needs id=NAME,src=FILE or id=NAME,env=VARIABLE");

    g_autoptr(GBytes) value = secret_value(fields, err);
    if (!value)
        return error_wrap(err, "the secret %s", json_get_text(fields, "id"));
    return json_object_set_new(secrets, json_get_text(fields, "id"),
                               json_base64(g_bytes_get_data(value, NULL), g_bytes_get_size(value)));
}

/* Without -t, the same Dockerfile keeps the same name, and so its cache. */
static json_t *choose_name(const struct args *args, const char *dockerfile)
{
    g_autofree char *file = g_canonicalize_filename(dockerfile, NULL);
    g_autofree char *folder = g_canonicalize_filename(args->words[0], NULL);
    g_autofree char *all = g_strjoin("\n", file, folder, args_text(args, "target"), NULL);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, all, -1);

    return args_text(args, "tag") ? json_text(args_text(args, "tag"))
                                  : json_sprintf("build-%.12s", digest);
}

static json_t *read_request(const struct args *args, const char *dockerfile, struct error *err)
{
    AUTO_JSON *request = size_from_args(args, err);
    AUTO_JSON *secrets = json_object();

    if (!request ||
        json_object_set_new(request, "dockerfile", read_dockerfile(dockerfile, err)) < 0 ||
        json_object_set_new(request, "arguments", read_arguments(args, err)) < 0)
        return NULL;
    for (const char *const *secret = args_all(args, "secret"); *secret; secret++)
        if (add_secret(secrets, *secret, err) < 0)
            return NULL;
    json_object_update_new(
        request,
        json_pack("{s:o, s:o, s:O, s:{}, s:b, s:b}", "name", choose_name(args, dockerfile),
                  "target", json_text(args_text(args, "target")), "secrets", secrets, "logins",
                  "replace", args_flag(args, "replace"), "no_cache", args_flag(args, "no-cache")));
    return TAKE(request);
}

/* A remote daemon must not get a login for a registry that the build does not name. */
static bool is_named(const json_t *request, const struct reference *reference)
{
    const char *name = reference->registry ? reference->registry : reference->repository;
    g_autofree char *arguments = json_encode(json_object_get(request, "arguments"), 0);

    if (!reference->registry && g_str_has_prefix(name, "library/"))
        name += strlen("library/");
    return strstr(json_get_text(request, "dockerfile"), name) || strstr(arguments, name);
}

/* Adds this user's login for the base that the daemon could not import, or fails as it did. */
static int add_login(json_t *request, const json_t *needed, struct error *err)
{
    const char *text = table_cell(needed, "reference");
    json_t *logins = json_object_get(request, "logins");
    AUTO(reference_clear) struct reference reference = { 0 };

    if (reference_parse(text, &reference, err) < 0)
        return -1;
    if (json_object_get(logins, text) || !is_named(request, &reference))
        return json_to_error(needed, err);

    AUTO_JSON *login = docker_login_find(&reference, err);
    if (!login)
        return -1;
    if (json_is_null(login))
        return json_to_error(needed, err);
    output_notice("trying again with Docker's login for %s", text);
    return json_object_set(logins, text, login);
}

static int run_build(struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    AUTO(closep) int folder = dir_open(AT_FDCWD, args->words[0], err);
    g_autofree char *dockerfile = find_dockerfile(args);
    AUTO_JSON *request = folder < 0 ? NULL : read_request(args, dockerfile, err);
    g_autoptr(GPtrArray) ignored = request ? read_ignored(args->words[0], dockerfile, err) : NULL;
    g_autofree char *contents = g_build_filename(args->words[0], ".", NULL);
    const struct tree_filter filter = { dockerignore_choose, ignored };
    const struct copy copy = { .source = contents, .follow = true, .filter = &filter };

    if (!ignored || !cli_client(cli, err))
        return CLI_FAILED;
    for (;;) {
        AUTO_JSON *image =
            copy_to_job(cli->client, "/ramet/v1/builds", request, &copy, output_progress, err);
        const json_t *needed = json_object_get(image, "login_needed");

        if (!image || (needed && add_login(request, needed, err) < 0))
            return CLI_FAILED;
        if (needed)
            continue;
        if (!cli->json)
            output_line("%s", table_cell(image, "name"));
        return cli_print(cli, image, NULL);
    }
}

static const struct option_spec build_options[] = {
    { "file", 'f', "FILE", "the Dockerfile, or - for standard input (default: DIR/Dockerfile)" },
    { "tag", 't', "NAME", "what to call the image (default: a name from the file's path)" },
    { "replace", 0, NULL, "take the name from an image that was imported" },
    { "build-arg", 0, "NAME=VALUE", "set an ARG" },
    { "target", 0, "STAGE", "build this stage (default: the last)" },
    { "secret", 0, "id=NAME,src=FILE", "offer a file, or env=VARIABLE, to secret mounts" },
    { "no-cache", 0, NULL, "run every step again" },
    { "cpus", 0, "N", "vCPUs for the build (default: 2)" },
    { "memory", 'm', "SIZE", "memory for the build (default: 4G, or half of the host's)" },
    { "disk", 0, "SIZE", "disk for the build and its cache, sparse (default: 64G)" },
    { 0 },
};

const struct cli_command build_command = {
    .name = "build",
    .usage = "[OPTIONS] DIR",
    .summary = "Build an image from a Dockerfile, and print its name",
    .run = run_build,
    .min_words = 1,
    .max_words = 1,
    .options = { build_options },
};
