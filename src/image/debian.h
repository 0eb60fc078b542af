/* Builds the default kernel and the base image from Debian's archive, in a shared cache. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#define DEBIAN_KERNEL "kernel.deb"
#define DEBIAN_IMAGE "base.squashfs"

/*
 * Returns a descriptor of the cache folder that contains both files. Builds them first if they are
 * missing or `refresh` is set, which takes about a minute. Waits for any other process that is
 * building. `more` is NULL, or a comma-separated list of extra packages; the folder then has no
 * kernel.
 */
int debian_fetch(const char *cache_path, const char *more, bool refresh,
                 const struct progress *progress, struct error *err);

/* Fails, naming the package, if a tool or the archive's keys are missing. */
int debian_check_tools(struct error *err);
