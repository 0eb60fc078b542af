/* Builds the default kernel and the base image from Debian's archive, in a shared cache. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#define DEBIAN_KERNEL "kernel.deb"
#define DEBIAN_IMAGE "base.squashfs"

/* An image that has more than `base`. */
struct debian_variant {
    const char *packages; /* separated by commas */
    const char *release;  /* a code name, or NULL for that of `base` */
};

/*
 * Returns a descriptor of the cache folder that contains both files. Builds them first if they are
 * missing or `refresh` is set, which takes about a minute. Waits for any other process that is
 * building. `more` is NULL for `base`. Any other image's folder has no kernel.
 */
int debian_fetch(const char *cache_path, const struct debian_variant *more, bool refresh,
                 const struct progress *progress, struct error *err);

/* Fails, naming the package, if a tool or the archive's keys are missing. */
int debian_check_tools(struct error *err);
