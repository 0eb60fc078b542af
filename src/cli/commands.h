/* The table of commands, from which come the help, the manual page and the completions. */
#pragma once

#include "cli/cli.h"

/* Ends with NULL. One without a summary is hidden. */
extern const struct cli_command *const commands[];

/* `*words` is how many of the arguments the name took. */
const struct cli_command *commands_find(char **argv, int *words);

/* Whether any name starts with `prefix`. */
bool commands_is_group(const char *prefix);

/* Its own, and in the last table those that all have. */
void commands_options(const struct cli_command *command,
                      const struct option_spec *tables[ARGS_MAX_TABLES]);
