/* On Ubuntu 24.04 and later, a program needs an AppArmor profile to use user namespaces. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#include <stdbool.h>

bool apparmor_restricts_namespaces(void);

/* Says how this process gets the right to user namespaces on such a host. */
const char *apparmor_advice(void);

/*
 * Returns the text of the profile for the binary at `path`, and sets `name` to the profile's file
 * name. The caller frees both. Fails if AppArmor's syntax cannot express `path`.
 */
char *apparmor_profile(const char *path, char **name, struct error *err);

/*
 * Installs and loads the profile for this binary through sudo, and blocks until sudo ends. Returns
 * 1 if the profile was installed, or 0 if none is needed or it is in force already. The profile
 * applies only to processes that start afterwards. In a container, which cannot load a profile, it
 * does nothing, and the check of the jail gives apparmor_advice.
 */
int apparmor_install(const struct progress *progress, struct error *err);
