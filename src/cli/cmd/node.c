/* node ls, node drain and node rekey. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"

static char *machines_of(const json_t *node)
{
    const json_t *machines = json_object_get(node, "machines");
    GString *text = g_string_new(NULL);

    for (size_t i = 0; i < json_array_size(machines); i++)
        g_string_append_printf(text, "%s%s on %s", i ? ", " : "",
                               table_cell(json_array_get(machines, i), "vmm"),
                               table_cell(json_array_get(machines, i), "accel"));
    return g_string_free(text, FALSE);
}

static char *count_cell(const json_t *node, const char *key)
{
    return g_strdup_printf("%ld", json_get_int(node, key));
}

static int run_ls(struct cli *cli, struct error *err)
{
    AUTO_JSON *nodes = cli_ask(cli, "GET", "/ramet/v1/nodes", NULL, err);
    g_autoptr(GPtrArray) table = table_new();
    const json_t *node;
    size_t i;

    table_add(table, "NAME", "ADDRESS", "STATE", "RUNNING", "PAUSED", "ROOM", "MEMORY", "RUNS",
              NULL);
    json_array_foreach (nodes, i, node) {
        g_autofree char *running = count_cell(node, "running");
        g_autofree char *paused = count_cell(node, "paused");
        g_autofree char *room = count_cell(node, "room");
        g_autofree char *memory = text_size((uint64_t)json_get_int(node, "memory_bytes"));
        g_autofree char *machines = machines_of(node);

        table_add(table, table_cell(node, "name"), table_cell(node, "address"),
                  json_get_flag(node, "draining") ? "drained" : "ready", running, paused, room,
                  memory, machines, NULL);
    }
    return nodes ? cli_print(cli, nodes, table) : CLI_FAILED;
}

/* Prints a notice for each sandbox in one list of the drain's report, and returns their count. */
static size_t report_unmoved(const struct cli *cli, const json_t *report, const char *list,
                             const char *words)
{
    const json_t *items = json_object_get(report, list);

    for (size_t i = 0; i < json_array_size(items) && !cli->json; i++)
        output_notice("%s %s: %s", table_cell(json_array_get(items, i), "id"), words,
                      table_cell(json_array_get(items, i), "reason"));
    return json_array_size(items);
}

static int run_drain(struct cli *cli, struct error *err)
{
    const char *name = cli->args.words[0];
    g_autofree char *path =
        name ? client_path("/ramet/v1/nodes/", name, "/drain") : g_strdup("/ramet/v1/drain");

    if (args_flag(&cli->args, "undo")) {
        AUTO_JSON *done = cli_ask(cli, "DELETE", path, NULL, err);
        AUTO_JSON *result = json_pack("{s:b}", "draining", false);

        return done ? cli_print(cli, result, NULL) : CLI_FAILED;
    }

    AUTO_JSON *report = cli_client(cli, err) ? client_job(cli->client, path, json_object(),
                                                          output_progress, NULL, err)
                                             : NULL;
    if (!report)
        return CLI_FAILED;

    size_t paused = report_unmoved(cli, report, "paused", "is left paused");
    size_t stayed = report_unmoved(cli, report, "stayed", "is still there");
    if (!cli->json)
        output_line("node %s: %zu moved, %zu left paused, %zu still there",
                    table_cell(report, "node"), json_array_size(json_object_get(report, "moved")),
                    paused, stayed);
    cli_print(cli, report, NULL);
    return stayed > 0;
}

static int run_rekey(struct cli *cli, struct error *err)
{
    if (!cli_client(cli, err))
        return CLI_FAILED;

    json_t *body = json_pack("{s:b, s:b}", "wait", args_flag(&cli->args, "wait"), "api_key",
                             args_flag(&cli->args, "api-key"));
    AUTO_JSON *report =
        client_job(cli->client, "/ramet/v1/rekey", body, output_progress, NULL, err);
    if (!report)
        return CLI_FAILED;
    if (cli->json)
        return cli_print(cli, report, NULL);

    output_line(json_get_flag(report, "key_changed")
                    ? "the cluster key is changed; remove the old key from every node's key file"
                    : "all data is encrypted under the current cluster key");
    if (json_get_flag(report, "api_key_changed"))
        output_line("the API key changes on each node once you remove the file api-key from its "
                    "home and restart its daemon");
    if (json_get_flag(report, "old_key_gives_api_key"))
        output_notice("the API key was derived from an old cluster key, and still works; to "
                      "replace it, run: ramet node rekey --api-key");
    if (json_get_flag(report, "etcd_history_kept"))
        output_notice("etcd's user may not compact, so the old key opens etcd's history until the "
                      "next compaction; see: etcdctl compaction");
    return 0;
}

static const struct option_spec rekey_options[] = {
    { "wait", 0, NULL, "keep the cluster key, and wait until all data is encrypted under it" },
    { "api-key", 0, NULL, "also replace the API key that a home without one gets" },
    { 0 },
};

static const struct option_spec drain_options[] = {
    { "undo", 0, NULL, "let it take sandboxes again" },
    { 0 },
};

const struct cli_command node_ls_command = {
    .name = "node ls",
    .usage = "",
    .summary = "List the cluster's nodes",
    .run = run_ls,
};

const struct cli_command node_drain_command = {
    .name = "node drain",
    .usage = "[NAME] [--undo]",
    .summary = "Move all sandboxes off a node (default: this one), and keep new ones away",
    .run = run_drain,
    .max_words = 1,
    .options = { drain_options },
};

const struct cli_command node_rekey_command = {
    .name = "node rekey",
    .usage = "[--wait] [--api-key]",
    .summary = "Change the cluster key to the one on the first line of this node's key file",
    .run = run_rekey,
    .options = { rekey_options },
};
