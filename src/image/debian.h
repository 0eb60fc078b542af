/* The default kernel and the base image, from Debian's archive, through a cache that homes share.
 */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#define DEBIAN_KERNEL "kernel.deb"
#define DEBIAN_IMAGE "base.squashfs"

/*
 * Returns a descriptor for the cache folder that holds both files, building them first if they
 * are missing or `refresh` is set. That takes about a minute, and waits for any other builder.
 * `more`, unless it is NULL, has more packages, with commas between; there is then no kernel.
 */
int debian_fetch(const char *cache_path, const char *more, bool refresh,
                 const struct progress *progress, struct error *err);

/* Fails, naming the package, if a tool or the archive's keys are missing. */
int debian_check_tools(struct error *err);
