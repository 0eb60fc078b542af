/* The sandbox in which a build works, and the defaults that its steps have set. */
#pragma once

#include "agent/command.h"
#include "agent/risks.h"
#include "sandbox/supervisor.h"

#define TEMPLATE_USER "user" /* as at E2B, unless the image names another */

/* Start it zeroed, but for the first two. */
struct build_sandbox {
    struct supervisor *supervisor;
    const struct progress *progress;
    struct sandbox *sandbox;
    struct agent_conn *agent;
    char *user;
    char *home;
    char *cwd; /* NULL for each user's home */
    json_t *env;
};

/* Starts a sandbox, and takes the defaults from it. */
int build_sandbox_open(struct build_sandbox *build_sandbox, const struct spec_request *from,
                       const char *build_id, struct error *err);

/* Removes it. It may be opened again. */
void build_sandbox_close(struct build_sandbox *build_sandbox);

/* A manifest of its state, with the defaults. The caller holds the store. */
struct manifest *build_sandbox_save(struct build_sandbox *build_sandbox, bool with_memory,
                                    enum tolerance tolerance, uint64_t *added, struct error *err);

/* Adds the user to the image if need be. */
int build_sandbox_set_user(struct build_sandbox *build_sandbox, const char *user,
                           struct error *err);

/* Starts a helper of the agent's for `user`, and takes its result. `out` may be NULL. */
int build_sandbox_start_helper(struct build_sandbox *build_sandbox, const char *const *argv,
                               const char *user, struct command *helper, struct error *err);
int build_sandbox_end_helper(const struct build_sandbox *build_sandbox, struct command *helper,
                             GString *out, struct error *err);

/* For a shell. `user` and `cwd` may be NULL for the defaults; `timeout_ms` 0 for none. */
struct script {
    const char *text;
    const char *user;
    const char *cwd;
    int64_t timeout_ms;
};

int build_sandbox_start_script(struct build_sandbox *build_sandbox, const struct script *script,
                               struct command *out, struct error *err);

/* Bounded by a time, and by the end of the build. */
struct wait build_sandbox_wait(const struct build_sandbox *build_sandbox, int64_t timeout_ms);
