/* One file or link of a workspace, as it was at some time. Never changed once it is shared. */
#pragma once

#include "mcp/workspace/project.h"

struct version {
    mode_t mode;     /* as from project_plain_mode */
    GBytes *content; /* of a link, its text */
    char *stamp;     /* changes whenever the guest's file does; may be NULL */
};

/* Takes `content`. */
struct version *version_new(mode_t mode, GBytes *content, const char *stamp);
struct version *version_ref(struct version *version);
void version_unref(void *version);
DEFINE_CLEANUP(struct version *, version_unref)

/* NULL stands for no file. */
bool version_equal(const struct version *a, const struct version *b);

/* As it is in the project now. Sets err->errnum, to EISDIR for a folder. */
struct version *version_read(const struct project *project, const char *path, struct error *err);
