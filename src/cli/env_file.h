/* Reads the environment variables that users give with -e and --env-file. */
#pragma once

#include "base/json.h"
#include "cli/args.h"

/*
 * Adds a file's NAME=VALUE lines to `env`. As in Docker, quotes are part of the value, and a bare
 * NAME takes this process's value. Spaces around either part, and a leading "export ", are dropped.
 */
int env_file_parse(GBytes *file, json_t *env, struct error *err);

/* Returns the variables from --env-file and -e as a new map. -e takes precedence. */
json_t *env_from_args(const struct args *args, struct error *err);
