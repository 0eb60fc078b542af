/* On Ubuntu 24.04 and later, only a program that a profile names may use user namespaces. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#include <stdbool.h>

bool apparmor_restricts_namespaces(void);

/* The profile for the binary at `path`, and the name of its file. NULL if `path` cannot be named.
 */
char *apparmor_profile(const char *path, char **name, struct error *err);

/*
 * Installs and loads the profile for this binary, through sudo, unless it is in force already.
 * Returns 1 if it did. It applies to processes that start afterwards.
 */
int apparmor_install(const struct progress *progress, struct error *err);
