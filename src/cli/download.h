/* Saves an archive that the daemon sends. */
#pragma once

#include "cli/cli.h"

/* Runs a command of the form `export NAME [FILE]`, and returns as such a command does. */
int download_export(struct cli *cli, const char *route, struct error *err);
