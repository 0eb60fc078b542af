/* The sandbox in which a build works, and the defaults that its steps have set. */
#pragma once

#include "sandbox/command.h"
#include "sandbox/host.h"
#include "sandbox/risks.h"

#define TEMPLATE_USER "user" /* as at E2B, unless the image names another */

/* Start it zeroed, but for the first two. */
struct workshop {
    struct host *host;
    const struct progress *progress;
    struct sandbox *sandbox;
    struct link *link;
    char *user;
    char *home;
    char *cwd; /* NULL for each user's home */
    json_t *env;
};

/* Starts a sandbox, and takes the defaults from it. */
int workshop_open(struct workshop *workshop, const struct profile_request *from,
                  const char *build_id, struct error *err);

/* Removes it. It may be opened again. */
void workshop_close(struct workshop *workshop);

/* A manifest of its state, with the defaults. The caller holds the store. */
json_t *workshop_save(struct workshop *workshop, bool with_memory, enum tolerance tolerance,
                      uint64_t *added, struct error *err);

/* Adds the user to the image if need be. */
int workshop_set_user(struct workshop *workshop, const char *user, struct error *err);

/* Starts a helper of the agent's for `user`, and takes its result. `out` may be NULL. */
int workshop_start_helper(struct workshop *workshop, const char *const *argv, const char *user,
                          struct command *helper, struct error *err);
int workshop_end_helper(const struct workshop *workshop, struct command *helper, GString *out,
                        struct error *err);

/* For a shell. `user` and `cwd` may be NULL for the defaults; `timeout_ms` 0 for none. */
struct script {
    const char *text;
    const char *user;
    const char *cwd;
    int64_t timeout_ms;
};

int workshop_start_script(struct workshop *workshop, const struct script *script,
                          struct command *out, struct error *err);

/* Bounded by a time, and by the end of the build. */
struct wait workshop_wait(const struct workshop *workshop, int64_t timeout_ms);
