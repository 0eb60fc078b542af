/* Environment variables, as people give them: with -e, and in files. */
#pragma once

#include "base/json.h"
#include "cli/args.h"

/*
 * Adds a file's NAME=VALUE lines to `env`. As for Docker, quotes are part of the value, and a
 * bare NAME takes this process's value. Spaces around either part, and "export ", are dropped.
 */
int env_file_parse(GBytes *file, json_t *env, struct error *err);

/* The map that --env-file and then -e describe. */
json_t *env_from_args(const struct args *args, struct error *err);
