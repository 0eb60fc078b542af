/* The image and kernel commands. */
#include "cli/cmd/image.h"

#include "base/file.h"
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/docker_login.h"
#include "cli/download.h"
#include "cli/output.h"

#include <fcntl.h>
#include <sys/stat.h>

#define IMAGES "/ramet/v1/images"
#define KERNELS "/ramet/v1/kernels"

enum { PASSWORD_MAX_BYTES = 64 * 1024, AUTHORITIES_MAX_BYTES = 1024 * 1024 };

static json_t *read_login(const struct args *args, const struct reference *reference,
                          struct error *err)
{
    const char *user = args_text(args, "username");

    if (!user != !args_flag(args, "password-stdin")) {
        error_set(err, ERROR_INVALID, "--username and --password-stdin go together");
        return NULL;
    }
    if (!user)
        return docker_login_find(reference, err);

    g_autoptr(GBytes) typed = file_read_fd(STDIN_FILENO, "the password", PASSWORD_MAX_BYTES, err);
    const char *password = typed ? g_bytes_get_data(typed, NULL) : NULL;
    return password ? json_pack("{s:o, s:s%}", "username", json_text(user), "password", password,
                                strcspn(password, "\r\n"))
                    : NULL;
}

/* Takes ownership of `body`. */
static json_t *pull(struct cli *cli, const char *text, json_t *body, struct error *err)
{
    AUTO_JSON *request = body;
    AUTO(reference_clear) struct reference reference = { 0 };
    const char *ca_file = args_text(&cli->args, "ca-file");
    g_autoptr(GBytes) authorities =
        ca_file ? file_read(AT_FDCWD, ca_file, AUTHORITIES_MAX_BYTES, err) : NULL;

    if ((ca_file && !authorities) || reference_parse(text, &reference, err) < 0)
        return NULL;
    error_set(err, ERROR_INVALID, "the password is not UTF-8 text");
    if (json_object_set_new(request, "login", read_login(&cli->args, &reference, err)) < 0 ||
        !cli_client(cli, err))
        return NULL;
    json_object_update_new(
        request, json_pack("{s:s, s:o}", "reference", text, "authorities",
                           json_text(authorities ? g_bytes_get_data(authorities, NULL) : NULL)));
    return client_job(cli->client, IMAGES, TAKE(request), output_progress, NULL, err);
}

int image_pull_for(struct cli *cli, json_t *request, struct error *err)
{
    const char *from = args_text(&cli->args, "from");

    if (!args_flag(&cli->args, "pull"))
        return 0;
    if (!from)
        return error_set(err, ERROR_INVALID, "--pull needs --from REFERENCE");

    AUTO_JSON *image = pull(cli, from, json_pack("{s:b}", "if_missing", true), err);
    return image
               ? json_object_set_new(request, "templateID", json_string(table_cell(image, "name")))
               : -1;
}

static bool is_layout(const char *folder)
{
    g_autofree char *index = g_build_filename(folder, "index.json", NULL);

    return access(index, F_OK) == 0;
}

/*
 * Returns the file or folder that `word` names, and sets `*choice` to the image name after it, if
 * any. Returns NULL for a registry's image. A word that looks like a file name is never sent to a
 * registry, nor is a path that exists. The exception is a folder without a slash in its name that
 * is no OCI layout: projects have folders such as "redis" beside their use of that image.
 */
static char *find_path(const char *word, const char **choice)
{
    bool marked = g_regex_match_simple("^(oci|oci-archive|docker-archive):", word, G_REGEX_RAW, 0);
    const char *start = marked ? strchr(word, ':') + 1 : word;
    bool must_be_local =
        marked || g_regex_match_simple("^(-$|[./~])|^[^:]*\\.(tar|tgz|gz|zst|xz)(:[^/]*)?$", start,
                                       G_REGEX_RAW, 0);

    for (const char *end = strchr(start, '\0'); end;
         end = memrchr(start, ':', (size_t)(end - start))) {
        g_autofree char *path = g_strndup(start, (size_t)(end - start));
        struct stat status;

        *choice = *end ? end + 1 : NULL;
        if (stat(path, &status) == 0 &&
            (must_be_local || !S_ISDIR(status.st_mode) || strchr(path, '/') || is_layout(path)))
            return TAKE(path);
    }
    *choice = NULL;
    return must_be_local ? g_strdup(start) : NULL;
}

static json_t *upload(struct cli *cli, int fd, const json_t *options, struct error *err)
{
    g_autoptr(GString) path = g_string_new(IMAGES "?replace=");

    g_string_append(path, json_get_flag(options, "replace") ? "true" : "false");
    for (const char *const *key = (const char *[]){ "name", "choice", NULL }; *key; key++) {
        if (json_get_text(options, *key)) {
            g_string_append_printf(path, "&%s=", *key);
            g_string_append_uri_escaped(path, json_get_text(options, *key), NULL, FALSE);
        }
    }
    return client_job_call(cli->client,
                           (struct call){ .method = "PUT", .path = path->str, .upload = fd },
                           output_progress, NULL, err);
}

/* A local daemon is given the path to read. A remote daemon is sent the bytes. */
static json_t *import_local(struct cli *cli, const char *path, json_t *body, struct error *err)
{
    bool piped = strcmp(path, "-") == 0;
    AUTO(closep) int fd = piped ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    AUTO(freep)
    char *absolute = piped || g_str_has_prefix(path, "/dev/") ? NULL : realpath(path, NULL);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0) {
        error_sys(err, errno, "open %s", path);
        error_as(err, ERROR_NOT_FOUND);
        return NULL;
    }
    if (isatty(fd)) {
        error_set(err, ERROR_INVALID, "standard input is a terminal; pipe an archive into it");
        return NULL;
    }
    if (!cli_client(cli, err))
        return NULL;
    if (client_is_local(cli->client) && !S_ISFIFO(status.st_mode) &&
        json_object_set_new(body, "path", json_string(absolute)) == 0)
        return client_job(cli->client, IMAGES, json_incref(body), output_progress, NULL, err);
    if (!S_ISDIR(status.st_mode))
        return upload(cli, fd, body, err);
    error_set(err, ERROR_INVALID,
              "the daemon cannot read this folder; send it with: tar -cC DIR . | ramet image "
              "import - --name NAME");
    return NULL;
}

static int run_import(struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    const char *choice;
    g_autofree char *path = find_path(args->words[0], &choice);
    AUTO_JSON *body = json_pack("{s:o, s:o, s:b, s:b}", "name", json_text(args_text(args, "name")),
                                "choice", json_text(choice), "replace", args_flag(args, "replace"),
                                "if_missing", args_flag(args, "if-missing"));
    AUTO_JSON *image = path ? import_local(cli, path, body, err)
                            : pull(cli, args->words[0], json_incref(body), err);

    if (image && !cli->json)
        output_line("%s", table_cell(image, "name"));
    return image ? cli_print(cli, image, NULL) : CLI_FAILED;
}

static int run_export(struct cli *cli, struct error *err)
{
    const char *tag = args_text(&cli->args, "tag");
    g_autofree char *suffix = tag ? client_path("/export?tag=", tag, "") : g_strdup("/export");
    g_autofree char *route = client_path(IMAGES "/", cli->args.words[0], suffix);

    return download_export(cli, route, err);
}

static int run_image_ls(struct cli *cli, struct error *err)
{
    AUTO_JSON *images = cli_ask(cli, "GET", IMAGES, NULL, err);
    g_autoptr(GPtrArray) table = table_new();
    const json_t *image;
    size_t i;

    table_add(table, "NAME", "SIZE", "DIGEST", "SOURCE", NULL);
    json_array_foreach (images, i, image) {
        g_autofree char *size = text_size((uint64_t)json_get_int(image, "size_bytes"));
        g_autofree char *digest = g_strndup(table_cell(image, "digest"), 12);

        table_add(table, table_cell(image, "name"), size, digest, table_cell(image, "source"),
                  NULL);
    }
    return images ? cli_print(cli, images, table) : CLI_FAILED;
}

static int remove_image(struct client *client, const char *name, struct error *err)
{
    return client_delete(client, IMAGES "/", name, err);
}

static int run_image_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(cli, remove_image, err);
}

static const struct option_spec import_options[] = {
    { "name", 0, "NAME", "what to call it (default: its own name and tag)" },
    { "replace", 0, NULL, "take the name from another image" },
    { "if-missing", 0, NULL, "use an earlier import of the same reference, as --pull does" },
    { "username", 0, "NAME", "log in to the registry (default: as Docker's config.json says)" },
    { "password-stdin", 0, NULL, "read the password or token from standard input" },
    { "ca-file", 0, "FILE", "trust these certificates in place of the system's" },
    { 0 },
};

const struct cli_command image_import_command = {
    .name = "image import",
    .usage = "REFERENCE|PATH[:NAME]|- [OPTIONS]",
    .summary = "Import a container image from a registry, an OCI layout or a tar archive",
    .run = run_import,
    .min_words = 1,
    .max_words = 1,
    .options = { import_options },
};

static const struct option_spec export_options[] = {
    { "tag", 't', "REFERENCE", "what Docker is to call it (default: NAME)" },
    { 0 },
};

const struct cli_command image_export_command = {
    .name = "image export",
    .usage = "NAME [FILE]",
    .summary = "Write an image as an archive for `docker load`",
    .run = run_export,
    .min_words = 1,
    .max_words = 2,
    .options = { export_options },
};

const struct cli_command image_ls_command = {
    .name = "image ls",
    .usage = "",
    .summary = "List images",
    .run = run_image_ls,
};

const struct cli_command image_rm_command = {
    .name = "image rm",
    .usage = "NAME...",
    .summary = "Remove images that nothing uses",
    .run = run_image_rm,
    .min_words = 1,
    .max_words = G_MAXINT,
};

/* Makes the path absolute, because the daemon has another working directory. */
static int set_path(json_t *body, const char *key, const char *path, struct error *err)
{
    g_autofree char *cwd = g_get_current_dir();
    g_autofree char *absolute =
        g_path_is_absolute(path) ? g_strdup(path) : g_build_filename(cwd, path, NULL);

    return json_object_set_new(body, key, cli_json_text("the path", absolute, err));
}

static int run_kernel_add(struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    const char *modules = args_text(args, "modules");
    AUTO_JSON *body =
        json_pack("{s:o, s:b, s:b}", "name", json_text(args_text(args, "name")), "replace",
                  args_flag(args, "replace"), "default", args_flag(args, "default"));

    if (set_path(body, "path", args->words[0], err) < 0 ||
        (modules && set_path(body, "modules", modules, err) < 0))
        return CLI_BAD_USAGE;

    AUTO_JSON *kernel = cli_client(cli, err) ? client_job(cli->client, KERNELS, TAKE(body),
                                                          output_progress, NULL, err)
                                             : NULL;
    if (!kernel)
        return CLI_FAILED;
    if (cli->json)
        output_json(kernel);
    else
        output_line("%s", table_cell(kernel, "name"));
    return 0;
}

static int run_kernel_ls(struct cli *cli, struct error *err)
{
    AUTO_JSON *kernels = cli_ask(cli, "GET", KERNELS, NULL, err);
    g_autoptr(GPtrArray) table = table_new();
    const json_t *kernel;
    size_t i;

    if (!kernels)
        return CLI_FAILED;
    table_add(table, "NAME", "RELEASE", "DEFAULT", "ADMITTED BY", "DIGEST", NULL);
    json_array_foreach (kernels, i, kernel) {
        g_autofree char *digest = g_strndup(table_cell(kernel, "digest"), 12);

        table_add(table, table_cell(kernel, "name"), table_cell(kernel, "release"),
                  json_get_flag(kernel, "default") ? "yes" : "no", table_cell(kernel, "admission"),
                  digest, NULL);
    }
    return cli_print(cli, kernels, table);
}

static int remove_kernel(struct client *client, const char *name, struct error *err)
{
    return client_delete(client, KERNELS "/", name, err);
}

static int run_kernel_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(cli, remove_kernel, err);
}

static const struct option_spec kernel_add_options[] = {
    { "modules", 0, "DIR", "where its modules are, if PATH is not a .deb" },
    { "name", 0, "NAME", "what to call it (default: its release)" },
    { "default", 0, NULL, "use it for new sandboxes" },
    { "replace", 0, NULL, "take the name from another kernel" },
    { 0 },
};

const struct cli_command kernel_add_command = {
    .name = "kernel add",
    .usage = "PATH [OPTIONS]",
    .summary = "Admit a .deb, bzImage or vmlinux, if it reseeds on a new VM generation",
    .run = run_kernel_add,
    .min_words = 1,
    .max_words = 1,
    .options = { kernel_add_options },
};

const struct cli_command kernel_ls_command = {
    .name = "kernel ls",
    .usage = "",
    .summary = "List admitted kernels",
    .run = run_kernel_ls,
};

const struct cli_command kernel_rm_command = {
    .name = "kernel rm",
    .usage = "NAME",
    .summary = "Remove a kernel that nothing uses",
    .run = run_kernel_rm,
    .min_words = 1,
    .max_words = 1,
};
