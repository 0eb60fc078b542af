#include "cli/commands.h"

const struct cli_command *const commands[] = {
    &run_command,
    &create_command,
    &exec_command,
    &fork_command,
    &ls_command,
    &inspect_command,
    &rm_command,
    &cp_command,
    &ps_command,
    &wait_command,
    &kill_command,
    &logs_command,
    &pause_command,
    &resume_command,
    &ttl_command,
    &network_command,
    &egress_command,
    &port_command,
    &snapshot_create_command,
    &snapshot_ls_command,
    &snapshot_inspect_command,
    &snapshot_rm_command,
    &snapshot_verify_command,
    &snapshot_export_command,
    &snapshot_import_command,
    &pool_ls_command,
    &pool_set_command,
    &image_import_command,
    &image_ls_command,
    &image_rm_command,
    &node_ls_command,
    &node_drain_command,
    &df_command,
    &gc_command,
    &env_command,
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
