/*
 * The sandbox in which a build works, with the defaults that the build's steps have set, and the
 * log of the commands that run there. Every call may block.
 */
#pragma once

#include "agent/command.h"
#include "agent/init.h"
#include "agent/risks.h"
#include "sandbox/supervisor.h"

#define TEMPLATE_USER "user" /* as at E2B, unless the image names another */

/* Set the first three members, and zero the rest. */
struct build_sandbox {
    struct supervisor *supervisor;
    const char *tenant; /* NULL for the administrator */
    const struct progress *progress;
    struct sandbox *instance;
    struct agent_conn *agent;
    char *user;
    char *home;
    char *cwd;         /* NULL for each user's home */
    bool personal_cwd; /* for the saved spec */
    json_t *env;
};

/*
 * Starts a sandbox, and takes the default user, folder and variables from its spec. `base_network`
 * is the network document of the snapshot that the build began with, or NULL. Waits for room on the
 * host for up to the time of a step.
 */
int build_sandbox_open(struct build_sandbox *sandbox, const struct spec_request *from,
                       json_t *base_network, const char *build_id, struct error *err);

/* Works in a sandbox that is there already, and that build_sandbox_close then leaves alone. */
int build_sandbox_attach(struct build_sandbox *sandbox, struct sandbox *instance,
                         struct error *err);

/* Removes the sandbox. The struct may then be opened again. */
void build_sandbox_close(struct build_sandbox *sandbox);

/*
 * Stores the sandbox's state, and returns a manifest whose spec has the current defaults. The
 * caller has a store scope.
 */
struct manifest *build_sandbox_save(struct build_sandbox *sandbox, bool with_memory,
                                    enum tolerance tolerance, uint64_t *added, struct error *err);

int build_sandbox_ask_init(const struct build_sandbox *sandbox, struct init_state *out,
                           struct error *err);

/* Makes `user` the default, and creates that user in the guest if need be. */
int build_sandbox_set_user(struct build_sandbox *sandbox, const char *user, struct error *err);

/*
 * These start one of the agent's helpers as `user`, and wait for its result. `out` gets the
 * helper's stdout, and may be NULL.
 */
int build_sandbox_start_helper(struct build_sandbox *sandbox, const char *const *argv,
                               const char *user, struct command *helper, struct error *err);
int build_sandbox_end_helper(const struct build_sandbox *sandbox, struct command *helper,
                             GString *out, struct error *err);

/* A shell script. `user` and `cwd` may be NULL for the defaults, and `timeout_ms` 0 for none. */
struct script {
    const char *text;
    const char *user;
    const char *cwd;
    int64_t timeout_ms;
};

int build_sandbox_start_script(struct build_sandbox *sandbox, const struct script *script,
                               struct command *out, struct error *err);

/* Returns a wait that ends after `timeout_ms`, or when the build is cancelled. */
struct wait build_sandbox_wait(const struct build_sandbox *sandbox, int64_t timeout_ms);

/* Turns a command's output into lines of a build's log. Set `progress`, and zero the rest. */
struct build_log {
    struct command command;
    const struct progress *progress; /* gets each line; if NULL, only the last lines are kept */
    GString *partial[STREAM_COUNT];
    GQueue last;
    uint32_t end;
    int status;
};

/* build_log_read reads once, as command_read does. build_log_read_all reads to the end. */
int build_log_read(struct build_log *log, uint32_t flags, struct wait wait, struct error *err);
int build_log_read_all(struct build_log *log, struct wait wait, struct error *err);

/* Fails, quoting the last lines, if the command has ended with any status but 0. */
int build_log_result(const struct build_log *log, struct error *err);
void build_log_clear(struct build_log *log);
