/* What every command gets, and the commands themselves. They hold no lifecycle logic. */
#pragma once

#include "cli/args.h"
#include "client/client.h"

/* A command returns its exit status, or one of these with `err` set. */
enum { CLI_FAILED = -1, CLI_BAD_USAGE = -2 };

struct cli {
    struct args args;
    bool json;
    struct client *client; /* see cli_client */
};

struct cli_command {
    const char *name; /* one word or two */
    const char *usage;
    const char *summary;
    int (*run)(struct cli *cli, struct error *err);
    int min_words;
    int max_words;
    bool takes_rest;    /* a command line after "--" */
    bool passes_status; /* exits with a guest command's status, so its own failure is 125 */
    const struct option_spec *options[ARGS_MAX_TABLES - 1];
};

/* Connects on first use, starting the daemon if need be. `cli` keeps the client. */
struct client *cli_client(struct cli *cli, struct error *err);

/* Looks up a sandbox. Afterwards cli->client is set. Returns its description. */
json_t *cli_target(struct cli *cli, const char *reference, struct target *target,
                   struct error *err);

/* For the API, which carries only UTF-8. `what` names the text in the error. */
json_t *cli_json_text(const char *what, const char *text, struct error *err);

/* Adds this process's RAMET_VMM and RAMET_ACCEL to a request, where they are set. */
void cli_add_machine(json_t *request);

/* Runs the daemon's setup, and shows its progress. Takes `options`, which may be NULL. */
json_t *cli_set_up(struct cli *cli, json_t *options, struct error *err);

/* After a failure: if a setup would mend it, runs one. True if the request is worth repeating. */
bool cli_set_up_if_needed(struct cli *cli, struct error *err);

/* Waits for a local one to end. Returns its reply. */
json_t *cli_stop_daemon(struct cli *cli, bool kill, bool pause, struct error *err);

/* One call on the control plane. Takes `body`, which may be NULL. No reply gives JSON's null. */
json_t *cli_ask(struct cli *cli, const char *method, const char *path, json_t *body,
                struct error *err);

/* Prints `json` under --json, and otherwise `table` unless that is NULL. Returns 0. */
int cli_print(const struct cli *cli, const json_t *json, const GPtrArray *table);

/* Removes what each word names. One that fails does not keep the others. Returns the status. */
int cli_remove_each(struct cli *cli,
                    int (*remove)(struct client *client, const char *name, struct error *err),
                    struct error *err);

/* command_network.c */
extern const struct cli_command network_command, egress_command, port_command;
/* command_pause.c */
extern const struct cli_command pause_command, resume_command, ttl_command;
/* command_snapshot.c */
extern const struct cli_command snapshot_create_command, snapshot_ls_command,
    snapshot_inspect_command, snapshot_rm_command, snapshot_verify_command, snapshot_export_command,
    snapshot_import_command;
/* command_store.c */
extern const struct cli_command pool_ls_command, pool_set_command, df_command, gc_command;
/* command_node.c */
extern const struct cli_command node_ls_command, node_drain_command;

/* command_image.c */
extern const struct cli_command image_import_command, image_ls_command, image_rm_command;
/* command_run.c */
extern const struct cli_command run_command, create_command;
/* command_exec.c */
extern const struct cli_command exec_command, wait_command, kill_command, logs_command, ps_command;
/* command_cp.c */
extern const struct cli_command cp_command;
/* command_sandboxes.c */
extern const struct cli_command fork_command, ls_command, inspect_command, rm_command;
/* command_kernel.c */
extern const struct cli_command kernel_add_command, kernel_ls_command, kernel_rm_command;
/* command_checks.c */
extern const struct cli_command setup_command, doctor_command, audit_command;
/* command_env.c, command_events.c and command_mcp.c */
extern const struct cli_command env_command, events_command, mcp_command;
/* command_complete.c */
extern const struct cli_command complete_command;
/* command_daemon.c */
extern const struct cli_command serve_command, shutdown_command, version_command;
