/* The step COPY, which sends files from an archive that a client has uploaded into the guest. */
#pragma once

#include "template/build_sandbox.h"

struct copy_step {
    const char *hash;
    const char *source;      /* a path or a pattern, as the client matched it */
    const char *destination; /* absolute */
    const char *owner;
    int mode; /* -1 keeps each file's mode */
};

int copy_step_run(struct build_sandbox *sandbox, const struct copy_step *step, struct error *err);

/* Whether the upload `hash` is in the download cache. If so, marks it as recently used. */
bool copy_has_upload(struct store *store, const char *hash);

/* Moves the file `name` in `dir`, which `fd` has open, into the cache as the upload `hash`. */
int copy_keep_upload(struct store *store, const char *hash, int dir, const char *name, int fd,
                     struct error *err);
