/* The profiles in AWS's shared files, ~/.aws/config and ~/.aws/credentials. */
#pragma once

#include "base/json.h"

/*
 * Adds a file's profiles to `profiles`, an object of objects of strings, in which they replace what
 * is there. `is_config` says that sections are written [profile NAME].
 */
int aws_profiles_parse(GBytes *file, bool is_config, json_t *profiles, struct error *err);

/* Reads both files, of which either may be missing. */
json_t *aws_profiles_read(const char *config_path, const char *credentials_path, struct error *err);
