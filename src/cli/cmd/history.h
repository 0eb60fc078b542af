/* The option --at of run and create. */
#pragma once

#include "cli/cli.h"

/*
 * If --at is given, makes a create request start from that checkpoint, and says which steps the new
 * sandbox will lack.
 */
int history_start_at(struct cli *cli, json_t *request, struct error *err);
