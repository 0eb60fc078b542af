#include "cli/commands.h"

#include "cli/cmd/cmd.h"
#include "client/control_plane.h"

static const struct cli_command complete_command;

const struct cli_command *const commands[] = {
    &run_command,
    &create_command,
    &exec_command,
    &fork_command,
    &rollback_command,
    &ls_command,
    &inspect_command,
    &history_command,
    &rm_command,
    &cp_command,
    &diff_command,
    &ps_command,
    &stats_command,
    &wait_command,
    &kill_command,
    &logs_command,
    &pause_command,
    &resume_command,
    &ttl_command,
    &network_command,
    &egress_command,
    &port_command,
    &ssh_command,
    &ssh_config_command,
    &snapshot_create_command,
    &snapshot_ls_command,
    &snapshot_inspect_command,
    &snapshot_rm_command,
    &snapshot_verify_command,
    &snapshot_export_command,
    &snapshot_import_command,
    &pool_ls_command,
    &pool_set_command,
    &build_command,
    &image_import_command,
    &image_export_command,
    &image_ls_command,
    &image_rm_command,
    &volume_create_command,
    &volume_ls_command,
    &volume_inspect_command,
    &volume_commit_command,
    &volume_rm_command,
    &key_create_command,
    &key_ls_command,
    &key_update_command,
    &key_rm_command,
    &webhook_create_command,
    &webhook_ls_command,
    &webhook_rm_command,
    &node_ls_command,
    &node_drain_command,
    &node_rekey_command,
    &df_command,
    &gc_command,
    &env_command,
    &ui_command,
    &mcp_command,
    &events_command,
    &audit_command,
    &setup_command,
    &doctor_command,
    &kernel_add_command,
    &kernel_ls_command,
    &kernel_rm_command,
    &serve_command,
    &shutdown_command,
    &version_command,
    &complete_command,
    NULL,
};

static const struct option_spec common_options[] = {
    { "json", 0, NULL, "print JSON" },
    { "help", 'h', NULL, "show this help" },
    { 0 },
};

const struct cli_command *commands_find(char **argv, int *words)
{
    g_autofree char *pair = g_strjoin(" ", argv[0], argv[1], NULL);

    for (size_t i = 0; commands[i]; i++) {
        *words = strchr(commands[i]->name, ' ') ? 2 : 1;
        if (strcmp(commands[i]->name, *words == 2 ? pair : argv[0]) == 0 && argv[*words - 1])
            return commands[i];
    }
    return NULL;
}

bool commands_is_group(const char *prefix)
{
    for (size_t i = 0; commands[i]; i++)
        if (g_str_has_prefix(commands[i]->name, prefix))
            return true;
    return false;
}

void commands_options(const struct cli_command *command,
                      const struct option_spec *tables[ARGS_MAX_TABLES])
{
    memcpy(tables, command->options, sizeof(command->options));
    tables[ARGS_MAX_TABLES - 1] = common_options;
}

static void offer(const char *candidate, const char *typed)
{
    /* A name may come from a remote daemon and ends up in a command line, so it must be plain. */
    if (candidate && g_str_has_prefix(candidate, typed) &&
        g_regex_match_simple("^[\\w.:+-]+\\z", candidate, G_REGEX_RAW, 0))
        puts(candidate);
}

static void offer_commands(const char *group, const char *typed)
{
    g_autofree char *last = NULL;

    for (size_t i = 0; commands[i]; i++) {
        if (!commands[i]->summary || !g_str_has_prefix(commands[i]->name, group))
            continue;

        const char *rest = commands[i]->name + strlen(group);
        char *word = g_strndup(rest, strcspn(rest, " "));
        if (g_strcmp0(word, last) != 0)
            offer(word, typed);
        g_free(last);
        last = word;
    }
}

static void offer_stored(struct cli *cli, const char *path, const char *typed)
{
    struct error ignored;
    AUTO_JSON *all = cli->client ? cli_ask(cli, "GET", path, NULL, &ignored) : NULL;
    const json_t *one;
    size_t i;

    json_array_foreach (all, i, one) {
        const json_t *inner = json_object_get(one, "ramet");

        offer(json_get_text(inner ? inner : one, "name"), typed);
    }
}

static void offer_sandboxes(struct cli *cli, const char *typed)
{
    struct error ignored;
    AUTO_JSON *all =
        cli->client ? client_sandbox_list(cli->client, (const char *[]){ NULL }, &ignored) : NULL;
    const json_t *one;
    size_t i;

    json_array_foreach (all, i, one) {
        offer(json_get_text(one, "name"), typed);
        offer(json_get_text(one, "id"), typed);
    }
}

static void offer_value(struct cli *cli, const struct option_spec *option, const char *typed)
{
    g_auto(GStrv) choices = g_strsplit(option->value, "|", -1);

    for (char **choice = choices; choices[1] && *choice; choice++)
        offer(*choice, typed);
    if (strcmp(option->name, "kernel") == 0)
        offer_stored(cli, "/ramet/v1/kernels", typed);
    if (strcmp(option->value, "ID") == 0)
        offer_sandboxes(cli, typed);
    if (strcmp(option->name, "from") == 0) {
        offer_stored(cli, "/ramet/v1/images", typed);
        offer_stored(cli, "/snapshots", typed);
    }
}

/*
 * The usage text names the kind of the first argument, and "..." says that more of that kind
 * follow.
 */
static void offer_word(struct cli *cli, const struct cli_command *command, bool first,
                       const char *typed)
{
    bool pool = g_str_has_prefix(command->name, "pool ");
    const char *usage = command->usage + g_str_has_prefix(command->usage, "[ID");

    if (!first && g_str_has_suffix(command->usage, " SNAPSHOT"))
        offer_stored(cli, "/snapshots", typed);
    if (!first && !g_regex_match_simple("^\\w+\\.\\.\\.", usage, 0, 0))
        return;
    if (g_str_has_prefix(usage, "ID"))
        offer_sandboxes(cli, typed);
    if (!g_str_has_prefix(command->usage, "NAME"))
        return;
    if (pool || g_str_has_prefix(command->name, "image "))
        offer_stored(cli, "/ramet/v1/images", typed);
    if (pool || g_str_has_prefix(command->name, "snapshot "))
        offer_stored(cli, "/snapshots", typed);
    if (g_str_has_prefix(command->name, "kernel "))
        offer_stored(cli, "/ramet/v1/kernels", typed);
}

/* Returns the options that the help shows. */
static GPtrArray *options_of(const struct cli_command *command)
{
    const struct option_spec *tables[ARGS_MAX_TABLES];
    GPtrArray *options = g_ptr_array_new();

    commands_options(command, tables);
    for (int i = 0; i < ARGS_MAX_TABLES; i++)
        for (const struct option_spec *spec = tables[i]; spec && spec->name; spec++)
            if (spec->help)
                g_ptr_array_add(options, (void *)spec);
    return options;
}

static const struct option_spec *option_with_value(const GPtrArray *options, const char *word)
{
    for (guint i = 0; word[0] == '-' && i < options->len; i++) {
        const struct option_spec *spec = options->pdata[i];

        if (spec->value && (word[1] == '-' ? strcmp(word + 2, spec->name) == 0
                                           : word[1] && word[1] == spec->letter && !word[2]))
            return spec;
    }
    return NULL;
}

static void offer_arguments(struct cli *cli, const struct cli_command *command, char **words)
{
    g_autoptr(GPtrArray) options = options_of(command);
    const struct option_spec *pending = NULL;
    bool first = true;

    for (; words[1]; words++) {
        if (strcmp(*words, "--") == 0)
            return;
        first &= pending || **words == '-';
        pending = pending ? NULL : option_with_value(options, *words);
    }
    if (pending)
        offer_value(cli, pending, *words);
    else if (**words != '-')
        offer_word(cli, command, first, *words);
    for (guint i = 0; !pending && **words == '-' && i < options->len; i++) {
        g_autofree char *name =
            g_strconcat("--", ((const struct option_spec *)options->pdata[i])->name, NULL);

        offer(name, *words);
    }
}

/*
 * `ramet complete -- WORD...` prints the completions of the last word, for the shells' scripts. If
 * it prints nothing, the scripts offer files. It never starts a daemon.
 */
static int run_complete(struct cli *cli, struct error *err)
{
    char **words = cli->args.rest;
    int taken = 1;

    if (!words || !words[0])
        return 0;
    words += words[1] && strcmp(words[0], "--json") == 0;

    const struct cli_command *command = commands_find(words, &taken);
    g_autofree char *group = g_strconcat(words[0], " ", NULL);
    if (!words[1]) {
        offer_commands("", words[0]);
    } else if (command && words[taken]) {
        cli->client = client_new(false, err);
        offer_arguments(cli, command, words + taken);
    } else if (!words[2]) {
        offer_commands(group, words[1]);
    }
    return 0;
}

static const struct cli_command complete_command = {
    .name = "complete",
    .usage = "-- WORD...",
    .run = run_complete,
    .takes_rest = true,
};
