/*
 * Makes the workload trust the host's certificate authority: through the image's bundles, which
 * running programs read too, and through variables, for programs that bring a bundle of their own.
 */
#pragma once

#include "proto/frame.h"

/* These run OP_AUTHORITY and OP_ROOTS. */
int authority_op(struct reader *args, struct writer *reply, struct error *err);
int authority_roots_op(struct reader *args, struct error *err);

/* Whether the guest trusts an authority, which may be on its disk from before the boot. */
bool authority_is_present(void);

/* Whether `path` is one of the authority's own files in the root, or a folder made for those. */
bool authority_writes(const char *path);
bool authority_makes(const char *path);

/* If `path` is a bundle that has the authority, returns a new string of the rest. Otherwise NULL.
 */
char *authority_bundle_without(const char *path);

/* Sets the variables for a command, once the guest has been given an authority. */
void authority_set_variables(void);
