/* volume create, ls, inspect, commit and rm, and the option -v. */
#include "cli/cmd/volume.h"

#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "client/volumes.h"

const struct option_spec volume_options[] = {
    { "volume", 'v', "SOURCE:PATH[:MODE]",
      "mount a volume (NAME:PATH[:ro]) or a host folder (./DIR:PATH:ro or :O)" },
    { 0 },
};

static bool is_host_path(const char *source)
{
    return source[0] == '.' || source[0] == '~' || strchr(source, '/');
}

/* A shell leaves "~" alone after "=". */
static char *expand_home(const char *path)
{
    return g_str_has_prefix(path, "~/") || strcmp(path, "~") == 0
               ? g_strconcat(g_get_home_dir(), path + 1, NULL)
               : g_strdup(path);
}

static json_t *mount_of(const char *source, const char *path, const char *mode, struct error *err)
{
    bool read_only = strcmp(mode, "ro") == 0;
    g_autofree char *folder = is_host_path(source) ? expand_home(source) : NULL;
    AUTO_JSON *place = cli_json_text("the path", path, err);
    AUTO_JSON *from = place ? cli_json_text("the source", folder ? folder : source, err) : NULL;

    if (!from)
        return NULL;
    if (folder && !read_only && strcmp(mode, "O") != 0)
        error_set(err, ERROR_INVALID,
                  "writes would not reach the host's folder. End it with :ro for a read-only view, "
                  "or with :O for private writes, and get files back with --copy-out");
    else if (!folder && *mode && !read_only && strcmp(mode, "rw") != 0)
        error_set(err, ERROR_INVALID,
                  "a volume's mode is ro or rw; a host folder starts with ./ or /");
    else if (folder && !g_file_test(folder, G_FILE_TEST_IS_DIR))
        error_set(err, ERROR_INVALID, "%s %s", folder,
                  g_file_test(folder, G_FILE_TEST_EXISTS)
                      ? "is not a folder; --copy-in takes a file"
                      : "does not exist");
    else
        return json_pack("{s:O, s:O, s:b}", folder ? "folder" : "name", from, "path", place,
                         "readOnly", read_only);
    return NULL;
}

/* The host's path may have colons, so the guest's path is found from the end. */
static json_t *parse_mount(const char *value, struct error *err)
{
    g_autofree char *source = g_strdup(value);
    char *path = g_strrstr(source, ":/");
    char *mode = path ? strchrnul(path + 1, ':') : NULL;

    if (!path || path == source) {
        error_set(err, ERROR_INVALID,
                  "it needs NAME:PATH or ./DIR:PATH:MODE, where PATH is absolute");
        return NULL;
    }
    *path++ = '\0';
    if (*mode)
        *mode++ = '\0';
    return mount_of(source, path, mode, err);
}

int volume_add_to_create(const struct args *args, json_t *request, struct error *err)
{
    AUTO_JSON *mounts = json_array();

    for (const char *const *value = args_all(args, "volume"); *value; value++)
        if (json_array_append_new(mounts, parse_mount(*value, err)) < 0)
            return error_wrap(err, "-v %s", *value);
    return json_array_size(mounts) > 0 ? json_object_set(request, "volumeMounts", mounts) : 0;
}

int volume_send_folders(struct cli *cli, json_t *request, struct error *err)
{
    json_t *mount;
    size_t i;

    json_array_foreach (json_object_get(request, "volumeMounts"), i, mount) {
        const char *folder = json_get_text(mount, "folder");

        if (folder &&
            json_object_update_new(mount, client_folder_update(cli->client, folder, err)) < 0)
            return error_wrap(err, "send the folder %s", folder);
    }
    return 0;
}

/* Takes ownership of `view`, which is NULL after a failure. */
static int print_volume(json_t *view, bool in_full)
{
    AUTO_JSON *owned = view;

    if (!owned)
        return CLI_FAILED;
    if (in_full)
        output_json(json_object_get(owned, "ramet"));
    else
        output_line("%s", table_cell(owned, "name"));
    return 0;
}

static int run_create(struct cli *cli, struct error *err)
{
    const char *name = cli->args.words[0];
    const char *from = args_text(&cli->args, "from");
    uint64_t size = 0;

    if (args_size(&cli->args, "size", &size, err) < 0 ||
        text_check_name("the volume's name", name, err) < 0)
        return CLI_BAD_USAGE;
    if (!cli_client(cli, err))
        return CLI_FAILED;
    return print_volume(from ? client_volume_upload(cli->client, name, size, from, err)
                             : cli_ask(cli, "POST", "/volumes",
                                       json_pack("{s:s, s:{s:I}}", "name", name, "ramet",
                                                 "size_bytes", (json_int_t)size),
                                       err),
                        cli->json);
}

static char *users_cell(const json_t *sandboxes)
{
    const json_t *user;
    size_t i;

    json_array_foreach (sandboxes, i, user)
        if (g_strcmp0(json_get_text(user, "mode"), "rw") == 0)
            return g_strdup_printf("%zu, written by %s", json_array_size(sandboxes),
                                   table_cell(user, json_get_text(user, "name") ? "name" : "id"));
    return g_strdup_printf("%zu", json_array_size(sandboxes));
}

static int run_ls(struct cli *cli, struct error *err)
{
    AUTO_JSON *views = cli_ask(cli, "GET", "/volumes", NULL, err);
    AUTO_JSON *volumes = json_array();
    g_autoptr(GPtrArray) table = table_new();
    const json_t *view;
    size_t i;

    if (!views)
        return CLI_FAILED;
    table_add(table, "NAME", "USED", "SIZE", "SANDBOXES", NULL);
    json_array_foreach (views, i, view) {
        json_t *volume = json_object_get(view, "ramet");
        uint64_t limit = (uint64_t)json_get_int(volume, "size_bytes");
        g_autofree char *used = text_size((uint64_t)json_get_int(volume, "used_bytes"));
        g_autofree char *size = limit ? text_size(limit) : g_strdup("-");
        g_autofree char *users = users_cell(json_object_get(volume, "sandboxes"));

        json_array_append(volumes, volume);
        table_add(table, table_cell(volume, "name"), used, size, users, NULL);
    }
    return cli_print(cli, volumes, table);
}

static int run_inspect(struct cli *cli, struct error *err)
{
    g_autofree char *path = client_path("/volumes/", cli->args.words[0], "");

    return print_volume(cli_ask(cli, "GET", path, NULL, err), true);
}

static int run_commit(struct cli *cli, struct error *err)
{
    g_autofree char *start = client_path("/ramet/v1/sandboxes/", cli->args.words[0], "/volumes/");
    g_autofree char *path = client_path(start, cli->args.words[1], "/commit");

    return print_volume(cli_ask(cli, "POST", path, NULL, err), cli->json);
}

static int remove_volume(struct client *client, const char *name, struct error *err)
{
    return client_delete(client, "/volumes/", name, err);
}

static int run_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(cli, remove_volume, err);
}

static const struct option_spec create_options[] = {
    { "from", 0, "DIR", "begin with a copy of this folder" },
    { "size", 0, "SIZE", "the most that it may hold (default: no limit of its own)" },
    { 0 },
};

static const struct option_spec rm_options[] = {
    { "force", 'f', NULL, "say nothing about volumes that do not exist" },
    { 0 },
};

const struct cli_command volume_create_command = {
    .name = "volume create",
    .usage = "NAME [--from DIR] [--size SIZE]",
    .summary = "Make a filesystem that outlives sandboxes",
    .run = run_create,
    .min_words = 1,
    .max_words = 1,
    .options = { create_options },
};

const struct cli_command volume_ls_command = {
    .name = "volume ls",
    .usage = "",
    .summary = "List volumes",
    .run = run_ls,
};

const struct cli_command volume_inspect_command = {
    .name = "volume inspect",
    .usage = "NAME",
    .summary = "Describe a volume and its users, as JSON",
    .run = run_inspect,
    .min_words = 1,
    .max_words = 1,
};

const struct cli_command volume_commit_command = {
    .name = "volume commit",
    .usage = "ID NAME",
    .summary = "Make a volume what one sandbox sees of it",
    .run = run_commit,
    .min_words = 2,
    .max_words = 2,
};

const struct cli_command volume_rm_command = {
    .name = "volume rm",
    .usage = "NAME...",
    .summary = "Remove volumes that no sandbox uses",
    .run = run_rm,
    .min_words = 1,
    .max_words = G_MAXINT,
    .options = { rm_options },
};
