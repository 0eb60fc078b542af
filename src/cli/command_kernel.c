/* kernel add, kernel ls and kernel rm. */
#include "cli/cli.h"
#include "cli/output.h"

#define KERNELS "/ramet/v1/kernels"

/* The daemon has another working directory. */
static int set_path(json_t *body, const char *key, const char *path, struct error *err)
{
    g_autofree char *cwd = g_get_current_dir();
    g_autofree char *absolute =
        g_path_is_absolute(path) ? g_strdup(path) : g_build_filename(cwd, path, NULL);

    return json_object_set_new(body, key, cli_json_text("the path", absolute, err));
}

static int run_add(struct cli *cli, struct error *err)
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

static int run_ls(struct cli *cli, struct error *err)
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

static int run_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(cli, remove_kernel, err);
}

static const struct option_spec add_options[] = {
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
    .run = run_add,
    .min_words = 1,
    .max_words = 1,
    .options = { add_options },
};

const struct cli_command kernel_ls_command = {
    .name = "kernel ls",
    .usage = "",
    .summary = "List admitted kernels",
    .run = run_ls,
};

const struct cli_command kernel_rm_command = {
    .name = "kernel rm",
    .usage = "NAME",
    .summary = "Remove a kernel that nothing uses",
    .run = run_rm,
    .min_words = 1,
    .max_words = 1,
};
