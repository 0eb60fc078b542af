/* The options that describe a new sandbox, for run, create, mcp and pool set. */
#pragma once

#include "base/json.h"
#include "cli/args.h"
#include "cli/cli.h"

extern const struct option_spec size_options[];

/* Returns a request's "ramet" object with the size options, the VMM and the accelerator. */
json_t *size_from_args(const struct args *args, struct error *err);

extern const struct option_spec creation_options[];

/*
 * Returns the body of a create request, without environment variables. The request tells the daemon
 * not to run the setup, which is left to the caller.
 */
json_t *creation_request(const struct args *args, bool ephemeral, struct error *err);

/*
 * Runs the copies of `option`, which is "copy-in" or "copy-out". All copies are tried, and the last
 * failure is reported. With a NULL `target`, only checks the arguments.
 */
int creation_copy(const struct args *args, const char *option, struct client *client,
                  const struct target *target, struct error *err);
