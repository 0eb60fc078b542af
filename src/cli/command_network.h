/* The options that set a sandbox's network. */
#pragma once

#include "cli/cli.h"

extern const struct option_spec network_options[];

/* Adds them to the body of a create. */
int network_add_to_create(const struct args *args, json_t *body, struct error *err);

json_t *network_fetch_egress(struct cli *cli, const char *reference, struct error *err);

/* A line about what was denied, if anything was. */
void network_explain_denials(const json_t *egress);
