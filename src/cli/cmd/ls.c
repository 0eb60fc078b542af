/* ls: the sandboxes as a list or a tree, and with --all the ended ones and the snapshots too. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "client/control_plane.h"

/* Deeper levels are not indented further, so that a long chain of forks stays readable. */
enum { INDENT_MAX_LEVELS = 24, ENDED_MAX = 100000 };

struct listing {
    GPtrArray *table;
    bool all;
    bool tree;
    bool labels;
};

static char *age_of(const json_t *sandbox)
{
    g_autoptr(GDateTime) created =
        g_date_time_new_from_iso8601(table_cell(sandbox, "created_at"), NULL);
    int64_t seconds =
        created ? MAX(g_get_real_time() / G_USEC_PER_SEC - g_date_time_to_unix(created), 0) : 0;

    if (seconds < 120)
        return g_strdup_printf("%lds", seconds);
    if (seconds < 7200)
        return g_strdup_printf("%ldm", seconds / 60);
    return seconds < 172800 ? g_strdup_printf("%ldh", seconds / 3600)
                            : g_strdup_printf("%ldd", seconds / 86400);
}

static bool is_snapshot(const json_t *node)
{
    return g_strcmp0(json_get_text(node, "type"), "snapshot") == 0;
}

static char *size_cell(const json_t *object, const char *key)
{
    return json_object_get(object, key) ? text_size((uint64_t)json_get_int(object, key))
                                        : g_strdup("-");
}

static void add_heading(const struct listing *listing)
{
    const char *labels = listing->labels ? "LABELS" : NULL;

    if (listing->all)
        table_add(listing->table, "ID", "NAME", "STATE", "FROM", "AGE", "STEPS", "CPU", "PEAK",
                  "REASON", labels, NULL);
    else
        table_add(listing->table, "ID", "NAME", "STATE", "FROM", "MEMORY", "PARENT", "AGE", labels,
                  NULL);
}

/* The steps that a sandbox has added to its parent's, or the one at which a snapshot was taken. */
static char *steps_of(const json_t *node)
{
    int64_t base = json_get_int(node, "parent_step");
    int64_t last = json_get_int(node, "last_step");

    if (last > base + 1)
        return g_strdup_printf("%ld-%ld", base + 1, last);
    return base || last ? g_strdup_printf("%ld", MAX(base, last)) : g_strdup("-");
}

static void add_row(const struct listing *listing, const char *prefix, const json_t *node)
{
    const json_t *cost = json_object_get(node, "cost");
    const json_t *seconds = json_object_get(cost, "cpu_seconds");
    g_autofree char *id =
        g_strconcat(prefix, is_snapshot(node) ? "(snapshot)" : table_cell(node, "id"), NULL);
    g_autofree char *memory = size_cell(node, "memory_bytes");
    g_autofree char *peak = size_cell(cost, "peak_memory_bytes");
    g_autofree char *cpu =
        seconds ? g_strdup_printf("%.1fs", json_number_value(seconds)) : g_strdup("-");
    g_autofree char *age = age_of(node);
    g_autofree char *steps = steps_of(node);
    g_autofree char *pairs = listing->labels ? json_pairs(json_object_get(node, "labels")) : NULL;
    const char *labels = pairs && !*pairs ? "-" : pairs;
    const char *reason = table_cell(node, "reason");
    g_autofree char *short_reason = g_strndup(reason, strcspn(reason, ";\n"));

    if (listing->all)
        table_add(listing->table, id, table_cell(node, "name"), table_cell(node, "state"),
                  table_cell(node, "from"), age, steps, cpu, peak, short_reason, labels, NULL);
    else
        table_add(listing->table, id, table_cell(node, "name"), table_cell(node, "state"),
                  table_cell(node, "from"), memory, table_cell(node, "parent"), age, labels, NULL);
}

/* Returns {ID: [its children, the oldest first]}, in which "" has the nodes without a listed
 * parent. */
static json_t *group_by_parent(const json_t *nodes)
{
    json_t *children = json_pack("{s:[]}", "");
    json_t *node;
    size_t i;

    json_array_foreach (nodes, i, node)
        json_object_set_new(children, table_cell(node, "id"), json_array());
    json_array_foreach (nodes, i, node) {
        json_t *siblings = json_object_get(children, json_get_text(node, "parent"));

        json_array_append(siblings ? siblings : json_object_get(children, ""), node);
    }
    return children;
}

struct level {
    const json_t *siblings;
    size_t next;
};

static bool is_last(const GArray *levels, guint depth)
{
    const struct level *level = &g_array_index(levels, struct level, depth);

    return level->next == json_array_size(level->siblings);
}

/* The stack is an array, since a chain of forks may be of any length. */
static void add_tree(const struct listing *listing, const json_t *nodes)
{
    AUTO_JSON *children = group_by_parent(nodes);
    g_autoptr(GArray) levels = g_array_new(FALSE, FALSE, sizeof(struct level));

    g_array_append_vals(levels, &(struct level){ json_object_get(children, ""), 0 }, 1);
    while (levels->len > 0) {
        guint depth = levels->len - 1;
        struct level *level = &g_array_index(levels, struct level, depth);
        const json_t *node = json_array_get(level->siblings, level->next++);

        if (!node) {
            g_array_set_size(levels, depth);
            continue;
        }

        g_autoptr(GString) prefix = g_string_new(NULL);
        for (guint i = 1; i < MIN(depth, INDENT_MAX_LEVELS); i++)
            g_string_append(prefix, is_last(levels, i) ? "   " : "│  ");
        if (depth > INDENT_MAX_LEVELS)
            g_string_append_printf(prefix, "(%u) ", depth);
        if (depth > 0)
            g_string_append(prefix, is_last(levels, depth) ? "└─ " : "├─ ");
        add_row(listing, prefix->str, node);
        g_array_append_vals(
            levels, &(struct level){ json_object_get(children, table_cell(node, "id")), 0 }, 1);
    }
}

/* Returns the nodes of the daemon's tree, without the snapshots unless they are wanted. */
static json_t *list_all(struct cli *cli, bool with_snapshots, struct error *err)
{
    g_autofree char *filter = client_label_filter(args_all(&cli->args, "label"));
    g_autofree char *start = g_strdup_printf("/ramet/v1/tree?ended=%d&metadata=", ENDED_MAX);
    g_autofree char *path = client_path(start, filter, "");
    AUTO_JSON *tree = cli_ask(cli, "GET", path, NULL, err);
    json_t *nodes = tree ? json_array() : NULL;
    json_t *node;
    size_t i;

    if (json_get_text(tree, "incomplete"))
        output_notice("this may be incomplete: %s", json_get_text(tree, "incomplete"));
    if (json_get_int(tree, "omitted"))
        output_notice("only the latest %d ended sandboxes are listed", ENDED_MAX);
    json_array_foreach (json_object_get(tree, "nodes"), i, node)
        if (with_snapshots || !is_snapshot(node))
            json_array_append(nodes, node);
    return nodes;
}

static int run_ls(struct cli *cli, struct error *err)
{
    g_autoptr(GPtrArray) table = table_new();
    bool quiet = args_flag(&cli->args, "quiet");
    const struct listing listing = { .table = table,
                                     .all = args_flag(&cli->args, "all"),
                                     .tree = args_flag(&cli->args, "tree") && !quiet,
                                     .labels = args_flag(&cli->args, "show-labels") };
    const json_t *node;
    size_t i;

    if (!cli_client(cli, err))
        return CLI_FAILED;

    AUTO_JSON *nodes = listing.all
                           ? list_all(cli, listing.tree, err)
                           : client_sandbox_list(cli->client, args_all(&cli->args, "label"), err);
    if (!nodes)
        return CLI_FAILED;
    if (!quiet)
        add_heading(&listing);
    if (listing.tree)
        add_tree(&listing, nodes);
    json_array_foreach (listing.tree ? NULL : nodes, i, node) {
        if (quiet)
            table_add(table, table_cell(node, "id"), NULL);
        else
            add_row(&listing, "", node);
    }
    return cli_print(cli, nodes, table);
}

static const struct option_spec ls_options[] = {
    { "all", 'a', NULL, "also show ended sandboxes, and with --tree the snapshots" },
    { "tree", 0, NULL, "show children under their parents" },
    { "quiet", 'q', NULL, "print only the ids" },
    { "label", 'l', "KEY=VALUE", "only sandboxes with this label" },
    { "show-labels", 0, NULL, "add a column with the labels" },
    { 0 },
};

const struct cli_command ls_command = {
    .name = "ls",
    .usage = "[OPTIONS]",
    .summary = "List sandboxes",
    .run = run_ls,
    .options = { ls_options },
};
