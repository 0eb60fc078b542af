/* Admitted kernels by name. Any thread may call. */
#pragma once

#include "artifacts/artifacts.h"

struct kernel_request {
    const char *path;
    const char *modules; /* a folder, or NULL */
    const char *name;    /* NULL takes the kernel's release */
    bool replace;
    bool make_default; /* the first kernel becomes the default anyway */
};

/*
 * kernels_add blocks for the kernel's admission. Both functions describe a kernel as {name,
 * release, digest, default, admission, added_at}.
 */
json_t *kernels_add(struct artifacts *artifacts, const struct kernel_request *request,
                    const struct progress *progress, struct error *err);
json_t *kernels_list(struct artifacts *artifacts, struct error *err);

/*
 * Admits the kernel in `cache`, the folder from debian_fetch, and makes it the default. The caller
 * holds `files_lock`.
 */
int kernels_add_debian(struct artifacts *artifacts, int cache, const struct progress *progress,
                       struct error *err);

/* Returns a kernel's catalog row, if its files are in place. NULL names the default kernel. */
json_t *kernels_find(struct artifacts *artifacts, const char *name, struct error *err);

/*
 * As kernels_find, for a boot. A kernel that 0.1.0 admitted first gets its image of modules, under
 * `files_lock`.
 */
json_t *kernels_find_bootable(struct artifacts *artifacts, const char *name, struct error *err);

/* Packs anew each image of modules that is missing or damaged. The caller holds `files_lock`. */
int kernels_mend_modules(struct artifacts *artifacts, struct error *err);
