/* The option -v, for run and create. */
#pragma once

#include "base/json.h"
#include "cli/cli.h"

extern const struct option_spec volume_options[];

/* Adds the mounts to the body of a create request. Only checks the options. */
int volume_add_to_create(const struct args *args, json_t *request, struct error *err);

/* Sends the host folders among those mounts to the daemon, and completes their mounts. */
int volume_send_folders(struct cli *cli, json_t *request, struct error *err);
