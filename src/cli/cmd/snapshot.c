/* snapshot create, ls, inspect, rm, verify, export and import. */
#include "base/io.h"
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/download.h"
#include "cli/output.h"
#include "client/control_plane.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Takes ownership of `snapshot`, which is NULL after a failure. */
static int print_named(const struct cli *cli, json_t *snapshot, const char *suffix)
{
    AUTO_JSON *owned = snapshot;

    if (!owned)
        return CLI_FAILED;
    if (cli->json)
        output_json(owned);
    else
        output_line("%s%s", table_cell(owned, "name"), suffix);
    return 0;
}

static int run_create(struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    const struct snapshot_options options = { .disk_only = args_flag(args, "disk-only"),
                                              .replace = args_flag(args, "replace"),
                                              .allow_shared = args_flag(args, "allow-shared") };

    if (!cli_client(cli, err))
        return CLI_FAILED;
    return print_named(
        cli, client_snapshot_create(cli->client, args->words[0], args->words[1], &options, err),
        "");
}

static int run_ls(struct cli *cli, struct error *err)
{
    AUTO_JSON *views = cli_ask(cli, "GET", "/snapshots", NULL, err);
    AUTO_JSON *snapshots = json_array();
    g_autoptr(GPtrArray) table = table_new();
    const json_t *view;
    size_t i;

    if (!views)
        return CLI_FAILED;
    table_add(table, "NAME", "HOLDS", "IMAGE", "LAYERS", "ADDED", "CREATED", NULL);
    json_array_foreach (views, i, view) {
        json_t *snapshot = json_object_get(view, "ramet");
        g_autofree char *layers = g_strdup_printf("%ld", json_get_int(snapshot, "layers"));
        g_autofree char *added = text_size((uint64_t)json_get_int(snapshot, "added_bytes"));

        json_array_append(snapshots, snapshot);
        table_add(table, table_cell(snapshot, "name"),
                  json_get_flag(snapshot, "memory") ? "memory, disk" : "disk",
                  table_cell(snapshot, "image"), layers, added, table_cell(snapshot, "created_at"),
                  NULL);
    }
    return cli_print(cli, snapshots, table);
}

static json_t *ask_about(struct cli *cli, const char *method, const char *suffix, struct error *err)
{
    g_autofree char *path = client_path(SNAPSHOTS_PATH "/", cli->args.words[0], suffix);
    AUTO_JSON *view = cli_ask(cli, method, path, NULL, err);

    return view ? client_snapshot_description(view, err) : NULL;
}

static int run_inspect(struct cli *cli, struct error *err)
{
    AUTO_JSON *snapshot = ask_about(cli, "GET", "", err);

    if (!snapshot)
        return CLI_FAILED;
    output_json(snapshot);
    return 0;
}

static int run_verify(struct cli *cli, struct error *err)
{
    return print_named(cli, ask_about(cli, "POST", "/verify", err), " is whole");
}

static int remove_one(struct client *client, const char *name, struct error *err)
{
    /* A name without a tag would also remove a template's other tags. */
    g_autofree char *tagged =
        g_strconcat(name, !*name || strchr(name, ':') ? "" : ":default", NULL);

    return client_delete(client, "/templates/", tagged, err);
}

static int run_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(cli, remove_one, err);
}

static int run_export(struct cli *cli, struct error *err)
{
    const char *tag = args_text(&cli->args, "tag");
    bool oci = args_flag(&cli->args, "oci");
    g_autofree char *suffix =
        tag ? client_path("/oci?tag=", tag, "") : g_strdup(oci ? "/oci" : "/export");
    g_autofree char *route = client_path(SNAPSHOTS_PATH "/", cli->args.words[0], suffix);

    if (tag && !oci) {
        error_set(err, ERROR_INVALID, "--tag needs --oci");
        return CLI_BAD_USAGE;
    }
    return download_export(cli, route, err);
}

static int run_import(struct cli *cli, struct error *err)
{
    const char *file = cli->args.words[0];
    const char *name =
        cli->args.word_count > 1 ? cli->args.words[1] : args_text(&cli->args, "name");
    bool replace = args_flag(&cli->args, "replace");
    AUTO(closep)
    int fd = strcmp(file, "-") == 0 ? dup(STDIN_FILENO) : open(file, O_RDONLY | O_CLOEXEC);
    AUTO(status_line_clear) struct status_line status = status_line_new("importing", true);
    g_autofree char *named = name ? client_path("&name=", name, "") : NULL;
    g_autofree char *path =
        g_strconcat(SNAPSHOTS_PATH "?replace=", replace ? "true" : "false", named, NULL);
    const struct call call = {
        .method = "PUT", .path = path, .upload = fd, .tick = status_line_tick, .data = &status
    };
    AUTO_JSON *view = NULL;

    if (fd < 0)
        return error_sys(err, errno, "open %s", file);

    /*
     * Run the setup first: the snapshot's memory needs its kernel admitted here, and its disk needs
     * a kernel to boot.
     */
    AUTO_JSON *ready = cli_set_up(cli, NULL, err);
    if (!ready || (name && client_snapshot_check_name(cli->client, name, replace, err) < 0) ||
        client_call(cli->client, &call, &view, err) < 0)
        return CLI_FAILED;
    status_line_clear(&status);
    return print_named(cli, client_snapshot_description(view, err), "");
}

static const struct option_spec create_options[] = {
    { "allow-shared", 0, NULL, "go on although a generator of keys cannot be renewed" },
    { "disk-only", 0, NULL, "keep only the disk, as a stage" },
    { "replace", 0, NULL, "take the name from another snapshot" },
    { 0 },
};

static const struct option_spec export_options[] = {
    { "output", 'o', "FILE", "the same as the argument FILE" },
    { "oci", 0, NULL, "write only the disk, as a container image" },
    { "tag", 't', "REFERENCE", "what that image is called (default: NAME)" },
    { 0 },
};

static const struct option_spec import_options[] = {
    { "name", 0, "NAME", "the same as the argument NAME (default: the archive's)" },
    { "replace", 0, NULL, "take the name from another snapshot" },
    { 0 },
};

const struct cli_command snapshot_create_command = {
    .name = "snapshot create",
    .usage = "ID NAME [--disk-only]",
    .summary = "Store a sandbox's memory and disk under a name; it runs on",
    .run = run_create,
    .min_words = 2,
    .max_words = 2,
    .options = { create_options },
};

const struct cli_command snapshot_ls_command = {
    .name = "snapshot ls",
    .usage = "",
    .summary = "List snapshots and stages",
    .run = run_ls,
};

const struct cli_command snapshot_inspect_command = {
    .name = "snapshot inspect",
    .usage = "NAME",
    .summary = "Describe a snapshot, as JSON",
    .run = run_inspect,
    .min_words = 1,
    .max_words = 1,
};

const struct cli_command snapshot_rm_command = {
    .name = "snapshot rm",
    .usage = "NAME...",
    .summary = "Remove snapshots; what was started from them is unharmed",
    .run = run_rm,
    .min_words = 1,
    .max_words = G_MAXINT,
};

const struct cli_command snapshot_verify_command = {
    .name = "snapshot verify",
    .usage = "NAME",
    .summary = "Check every byte of a snapshot",
    .run = run_verify,
    .min_words = 1,
    .max_words = 1,
};

const struct cli_command snapshot_export_command = {
    .name = "snapshot export",
    .usage = "NAME [FILE] [--oci]",
    .summary = "Write a snapshot, with the guest's secrets, as one archive",
    .run = run_export,
    .min_words = 1,
    .max_words = 2,
    .options = { export_options },
};

const struct cli_command snapshot_import_command = {
    .name = "snapshot import",
    .usage = "FILE [NAME]",
    .summary = "Check and store an exported snapshot; FILE may be -",
    .run = run_import,
    .min_words = 1,
    .max_words = 2,
    .options = { import_options },
};
