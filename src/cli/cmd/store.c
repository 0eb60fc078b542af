/* pool ls, pool set, df and gc. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/cmd/creation.h"
#include "cli/output.h"

#define POOL "/ramet/v1/pool"

enum { POOL_MAX_READY = 100 };

static char *size_cell(const json_t *object, const char *key)
{
    return text_size((uint64_t)json_get_int(object, key));
}

/* Takes ownership of `groups`, which is NULL after a failure. */
static int print_pool(const struct cli *cli, json_t *groups)
{
    AUTO_JSON *owned = groups;
    g_autoptr(GPtrArray) table = table_new();
    const json_t *group;
    size_t i;

    table_add(table, "FROM", "CPUS", "MEMORY", "DISK", "READY", "HOST MEMORY", "NOTE", NULL);
    json_array_foreach (owned, i, group) {
        g_autofree char *cpus = g_strdup_printf("%ld", json_get_int(group, "cpus"));
        g_autofree char *memory = size_cell(group, "memory_bytes");
        g_autofree char *disk = size_cell(group, "disk_bytes");
        g_autofree char *host_memory = size_cell(group, "host_memory_bytes");
        g_autofree char *ready = g_strdup_printf("%ld of %ld", json_get_int(group, "ready"),
                                                 json_get_int(group, "target"));
        const char *problem = json_get_text(group, "problem");

        table_add(table, table_cell(group, "from"), cpus, memory, disk, ready, host_memory,
                  problem                             ? problem
                  : json_get_flag(group, "automatic") ? "in recent use"
                                                      : "",
                  NULL);
    }
    return owned ? cli_print(cli, owned, table) : CLI_FAILED;
}

static int run_pool_ls(struct cli *cli, struct error *err)
{
    return print_pool(cli, cli_ask(cli, "GET", POOL, NULL, err));
}

static int run_pool_set(struct cli *cli, struct error *err)
{
    AUTO_JSON *size = size_from_args(&cli->args, err);
    int64_t count;

    if (!size || text_parse_count(cli->args.words[1], 0, POOL_MAX_READY, &count, err) < 0)
        return CLI_BAD_USAGE;

    AUTO_JSON *body = json_pack("{s:o, s:I, s:O}", "templateID", json_text(cli->args.words[0]),
                                "count", (json_int_t)count, "ramet", size);
    json_t *groups = cli_ask(cli, "PUT", POOL, json_incref(body), err);
    if (!groups && cli_set_up_if_needed(cli, err))
        groups = cli_ask(cli, "PUT", POOL, json_incref(body), err);
    return print_pool(cli, groups);
}

static int run_df(struct cli *cli, struct error *err)
{
    static const char *const rows[][2] = {
        { "kernels", "kernels_bytes" },
        { "images and volumes", "images_bytes" },
        { "snapshots: memory", "snapshot_memory_bytes" },
        { "snapshots: disk", "snapshot_disk_bytes" },
        { "running sandboxes", "sandboxes_bytes" },
        { "downloaded layers", "downloads_bytes" },
        { "history", "history_bytes" },
        { "total", "total_bytes" },
        { "free on the disk", "free_bytes" },
        { "limit: max_size", "max_size_bytes" },
        { "limit: min_free", "min_free_bytes" },
    };
    AUTO_JSON *report = cli_ask(cli, "GET", "/ramet/v1/df", NULL, err);
    g_autoptr(GPtrArray) table = table_new();

    table_add(table, "WHAT", "SIZE", NULL);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        g_autofree char *size = size_cell(report, rows[i][1]);
        bool unlimited = g_str_has_prefix(rows[i][0], "limit") && !json_get_int(report, rows[i][1]);

        table_add(table, rows[i][0], unlimited ? "none" : size, NULL);
    }
    return report ? cli_print(cli, report, table) : CLI_FAILED;
}

static int run_gc(struct cli *cli, struct error *err)
{
    bool dry_run = args_flag(&cli->args, "dry-run");
    AUTO_JSON *report = cli_ask(
        cli, "POST", "/ramet/v1/gc",
        json_pack("{s:b, s:b}", "dry_run", dry_run, "cache", args_flag(&cli->args, "cache")), err);
    g_autofree char *size = size_cell(report, "freed_bytes");

    if (report && !cli->json)
        output_line("%s %s", dry_run ? "would free" : "freed", size);

    g_autofree char *remote = size_cell(report, "s3_freed_bytes");
    if (json_object_get(report, "s3_freed_bytes") && !cli->json)
        output_line("%s %s in S3", dry_run ? "would free" : "freed", remote);
    return report ? cli_print(cli, report, NULL) : CLI_FAILED;
}

static const struct option_spec gc_options[] = {
    { "dry-run", 0, NULL, "only say how much" },
    { "cache", 0, NULL, "also free the caches of downloads, builds, host folders and boots" },
    { 0 },
};

const struct cli_command pool_ls_command = {
    .name = "pool ls",
    .usage = "",
    .summary = "Show the sandboxes that are kept ready",
    .run = run_pool_ls,
};

const struct cli_command pool_set_command = {
    .name = "pool set",
    .usage = "NAME N [OPTIONS]",
    .summary = "Keep N sandboxes of an image or snapshot ready; 0 stops that",
    .run = run_pool_set,
    .min_words = 2,
    .max_words = 2,
    .options = { size_options },
};

const struct cli_command df_command = {
    .name = "df",
    .usage = "",
    .summary = "Show the disk space in use",
    .run = run_df,
};

const struct cli_command gc_command = {
    .name = "gc",
    .usage = "[--dry-run] [--cache]",
    .summary = "Free what nothing refers to",
    .run = run_gc,
    .options = { gc_options },
};
