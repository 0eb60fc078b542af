/* The table of commands, from which the help, the manual page and the completions are made. */
#pragma once

#include "cli/cli.h"

/* Ends with NULL. A command without a summary is hidden. */
extern const struct cli_command *const commands[];

/* Returns the command that `argv` starts with, or NULL. Sets `*words` to its name's word count. */
const struct cli_command *commands_find(char **argv, int *words);

/* Whether any command's name starts with `prefix`. */
bool commands_is_group(const char *prefix);

/* Fills `tables` with the command's own option tables, and lastly the options of all commands. */
void commands_options(const struct cli_command *command,
                      const struct option_spec *tables[ARGS_MAX_TABLES]);
