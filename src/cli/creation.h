/* The options that describe a new sandbox, for run, create and mcp. */
#pragma once

#include "cli/cli.h"

extern const struct option_spec creation_options[];

/* The body of a create, without variables. It leaves the setup to the caller. */
json_t *creation_request(const struct args *args, bool bound, struct error *err);

/* `option` is "copy-in" or "copy-out". All copies are tried, and the last failure is kept. */
int creation_copy(const struct args *args, const char *option, struct client *client,
                  const struct target *target, struct error *err);
