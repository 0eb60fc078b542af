/* Carries out the steps of a build and the template's start command in the build sandbox. */
#pragma once

#include "template/build_sandbox.h"
#include "template/plan.h"

/* True if the step's result is worth caching as a stage. Other steps are quick to repeat. */
bool step_is_kept(const json_t *step);

/* Describes a step for the log, without the values of ENV. Free with g_free. */
char *step_describe(const json_t *step);

int step_run(struct build_sandbox *sandbox, const json_t *step, struct error *err);

/* Runs a script as a RUN step does. */
int script_run(struct build_sandbox *sandbox, const struct script *script, struct error *err);

/*
 * Runs a template's start command, and blocks until the ready command succeeds. `start` is
 * {command, ready, user, cwd}, and each member may be missing. The start command is left running.
 */
int start_run(struct build_sandbox *sandbox, const json_t *start, struct error *err);

/* As start_run, in a sandbox that has been booted from a template's disk, and is no build's. */
int start_again(struct supervisor *supervisor, struct sandbox *sandbox, const json_t *start,
                const struct progress *progress, struct error *err);
