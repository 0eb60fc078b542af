/* The commands, by the file that defines them. cli/commands.c lists them in the help's order. */
#pragma once

#include "cli/cli.h"

/* build.c */
extern const struct cli_command build_command;

/* checks.c */
extern const struct cli_command setup_command, doctor_command, audit_command;

/* daemon.c */
extern const struct cli_command serve_command, shutdown_command, version_command, env_command,
    events_command;

/* diff.c */
extern const struct cli_command diff_command;

/* exec.c */
extern const struct cli_command exec_command, wait_command, kill_command, logs_command, ps_command,
    cp_command;

/* history.c and ls.c */
extern const struct cli_command history_command, ls_command;

/* image.c */
extern const struct cli_command volume_create_command, volume_ls_command, volume_inspect_command,
    volume_commit_command, volume_rm_command;
extern const struct cli_command image_import_command, image_export_command, image_ls_command,
    image_rm_command, kernel_add_command, kernel_ls_command, kernel_rm_command;

/* key.c */
extern const struct cli_command key_create_command, key_ls_command, key_update_command,
    key_rm_command;

/* mcp.c */
extern const struct cli_command mcp_command;

/* network.c */
extern const struct cli_command network_command, egress_command, port_command;

/* node.c */
extern const struct cli_command node_ls_command, node_drain_command, node_rekey_command;

/* run.c */
extern const struct cli_command run_command, create_command;

/* sandboxes.c */
extern const struct cli_command fork_command, rollback_command, inspect_command, rm_command,
    pause_command, resume_command, ttl_command;

/* snapshot.c */
extern const struct cli_command snapshot_create_command, snapshot_ls_command,
    snapshot_inspect_command, snapshot_rm_command, snapshot_verify_command, snapshot_export_command,
    snapshot_import_command;

/* ssh.c */
extern const struct cli_command ssh_command, ssh_config_command;

/* stats.c */
extern const struct cli_command stats_command;

/* store.c */
extern const struct cli_command pool_ls_command, pool_set_command, df_command, gc_command;

/* ui.c */
extern const struct cli_command ui_command;

/* webhook.c */
extern const struct cli_command webhook_create_command, webhook_ls_command, webhook_rm_command;
