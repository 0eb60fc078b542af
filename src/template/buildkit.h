/*
 * Drives BuildKit, which is part of Docker's engine, in a build's sandbox. BuildKit may fetch no
 * image: it gets each base from the host. Every call blocks.
 */
#pragma once

#include "template/build_sandbox.h"

struct dockerfile_request {
    const struct api_key *api_key; /* NULL for the administrator */
    const char *name;              /* as it is stored */
    const char *dockerfile;
    const char *target; /* may be NULL, as may the next three */
    json_t *arguments;
    json_t *secrets; /* in base64, by id */
    json_t *logins;  /* by reference; see struct registry_access */
    bool replace;
    bool no_cache;
    struct spec_request size;
    int context; /* a tar archive; see proto/tree.h */
};

/* Starts the engine, and hands over the secrets and the context. */
int buildkit_prepare(struct build_sandbox *sandbox, const struct dockerfile_request *request,
                     struct error *err);

/* Gives the engine the image of this catalog row under `key`, unless the engine has that key. */
int buildkit_supply(struct build_sandbox *sandbox, const json_t *image, const char *key,
                    struct error *err);

/* Zero it before a build's first try. */
struct buildkit_try {
    char *missing; /* the reference of a base that was not supplied, for g_free; no step has run */
    bool fetched;  /* a step took something from a URL */
    bool needs_frontend; /* the built-in syntax was too old, so later tries follow `# syntax=` */
};

/* Tries the build. `bases` maps references to the keys that were supplied. */
int buildkit_run(struct build_sandbox *sandbox, const struct dockerfile_request *request,
                 const json_t *bases, struct buildkit_try *try, struct error *err);

/*
 * Removes the context from the disk, which may then be kept as a cache. Also removes the supplied
 * images that are not in `bases`, unless that is NULL.
 */
int buildkit_tidy(struct build_sandbox *sandbox, const json_t *bases, struct error *err);

/* Writes the built image to the file `out`, as `docker save` does. */
int buildkit_save(struct build_sandbox *sandbox, int out, struct error *err);
