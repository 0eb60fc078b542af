/* The kernels and images that sandboxes are made from. Any thread may call. */
#pragma once

#include "sandbox/host.h"

#define DEFAULT_IMAGE "base"
#define INTERPRETER_TEMPLATE "code-interpreter-v1"

/* pip puts a user's programs in ~/.local/bin. */
#define BASE_PATH \
    "/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Installs the default kernel and image unless they are there. `refresh` takes today's anyway. */
int library_setup(struct host *host, bool refresh, const struct progress *progress,
                  struct error *err);

/* Likewise for an image that is `base` with more packages, with commas between. */
int library_setup_variant(struct host *host, const char *name, const char *packages, bool refresh,
                          const struct progress *progress, struct error *err);

struct kernel_request {
    const char *path;
    const char *modules; /* a folder, or NULL */
    const char *name;    /* NULL takes the kernel's release */
    bool replace;
    bool make_default; /* the first kernel becomes the default anyway */
};

/* A kernel is described as {name, release, digest, default, admission, added_at}. */
json_t *library_add_kernel(struct host *host, const struct kernel_request *request,
                           const struct progress *progress, struct error *err);
json_t *library_list_kernels(struct host *host, struct error *err);
int library_remove_kernel(struct host *host, const char *name, struct error *err);

/* An image is described as `ramet image ls --json` prints it. */
json_t *library_describe_image(const json_t *row);
json_t *library_list_images(struct host *host, struct error *err);
int library_remove_image(struct host *host, const char *name, struct error *err);

/* Syncs an image's file, and adds its digest and size to its row. */
int library_measure_image(int dir, const char *file, json_t *row, struct error *err);

/* Moves that file in, unless `dir` is -1, and stores the row. Needs library_lock. */
int library_put_image(struct host *host, int dir, const char *file, json_t *row, struct error *err);

/* Rows of the catalog whose files are in place. `name` NULL means the default kernel. */
json_t *library_find_kernel(struct host *host, const char *name, struct error *err);
json_t *library_find_image(struct host *host, const char *name, struct error *err);

/* Removes the files that no name, snapshot or sandbox refers to. Needs library_lock. */
void library_sweep(struct host *host);

/* The same, also in a cluster, but for the digests in a set, to which it adds. */
void library_sweep_except(struct host *host, GHashTable *in_use);
