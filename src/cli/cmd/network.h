/* The network options and reports that other commands share. */
#pragma once

#include "cli/cli.h"

extern const struct option_spec network_options[];

/* Adds the network options to the body of a create request. */
int network_add_to_create(const struct args *args, json_t *body, struct error *err);

/* Returns the record of what a sandbox has reached and been denied. */
json_t *network_fetch_egress(struct cli *cli, const char *reference, struct error *err);

/* Prints a notice about the first denied destination, if there is one. */
void network_explain_denials(const json_t *egress);

/* Sets a key's network ceiling, if --network or --allow is given. */
int network_add_ceiling(const struct args *args, json_t *rights, struct error *err);
