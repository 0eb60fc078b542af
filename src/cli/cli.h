/*
 * The context and the helpers that all commands share. Commands leave all lifecycle logic to the
 * daemon.
 */
#pragma once

#include "cli/args.h"
#include "client/client.h"

/* A command returns its exit status, or one of these with `err` set. */
enum { CLI_FAILED = -1, CLI_BAD_USAGE = -2 };

struct cli {
    struct args args;
    bool json;
    struct client *client; /* NULL until cli_client connects. */
};

struct cli_command {
    const char *name; /* One word or two. */
    const char *usage;
    const char *summary;
    int (*run)(struct cli *cli, struct error *err);
    int min_words;
    int max_words;
    bool takes_rest;    /* Accepts a command line after "--". */
    bool passes_status; /* Exits with a guest command's status, so ramet's own failure is 125. */
    const struct option_spec *options[ARGS_MAX_TABLES - 1];
};

/* Returns the client, which `cli` owns. The first use connects, and may start the daemon. */
struct client *cli_client(struct cli *cli, struct error *err);

/*
 * Looks up a sandbox, and returns its description. Sets cli->client, and `target` unless it is
 * NULL.
 */
json_t *cli_target(struct cli *cli, const char *reference, struct target *target,
                   struct error *err);

/* Returns `text` as a JSON string, or fails if it is not UTF-8. `what` names it in the error. */
json_t *cli_json_text(const char *what, const char *text, struct error *err);

/* Returns the items of an option. Each of its values is a list with commas, which may be empty. */
json_t *cli_list_option(const struct args *args, const char *option);

/* Adds this process's RAMET_VMM and RAMET_ACCEL to a request, where they are set. */
void cli_add_machine(json_t *request);

/* Runs the daemon's setup with progress. Takes ownership of `options`, which may be NULL. */
json_t *cli_set_up(struct cli *cli, json_t *options, struct error *err);

/* Runs the setup if `err` says that it is missing. Returns true if a retry is worthwhile. */
bool cli_set_up_if_needed(struct cli *cli, struct error *err);

/* Asks the daemon to stop, and returns its reply. Waits for a local daemon to exit. */
json_t *cli_stop_daemon(struct cli *cli, bool kill, bool pause, struct error *err);

/*
 * Makes one call on the control plane. Takes ownership of `body`, which may be NULL. Returns JSON's
 * null for a reply without a body.
 */
json_t *cli_ask(struct cli *cli, const char *method, const char *path, json_t *body,
                struct error *err);

/* Prints `json` under --json, and otherwise `table` unless that is NULL. Returns 0. */
int cli_print(const struct cli *cli, const json_t *json, const GPtrArray *table);

/* Calls `remove` for each word, and continues after a failure. Returns the exit status. */
int cli_remove_each(struct cli *cli,
                    int (*remove)(struct client *client, const char *name, struct error *err),
                    struct error *err);
