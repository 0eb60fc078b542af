/* The step COPY: from the archive that a client has uploaded, into the guest. */
#pragma once

#include "template/build_sandbox.h"

struct copy_step {
    const char *hash;
    const char *source;      /* a path or a pattern, as the client matched it */
    const char *destination; /* absolute */
    const char *owner;
    int mode; /* -1 keeps each file's */
};

int copy_step_run(struct build_sandbox *build_sandbox, const struct copy_step *step,
                  struct error *err);

/* Whether that upload is here. It then counts as used. */
bool copy_has_upload(struct store *store, const char *hash);

/* Takes the file `name` in `dir`, which `fd` has open. */
int copy_keep_upload(struct store *store, const char *hash, int dir, const char *name, int fd,
                     struct error *err);
