/* Snapshots by name, with memory or without (stages). Any thread may call. */
#pragma once

#include "agent/risks.h"
#include "artifacts/artifacts.h"

struct snapshot_request {
    const char *name; /* NAME or NAME:TAG. The tag "default" is the same as none. */
    bool with_memory;
    enum tolerance tolerance;
    bool replace;
    bool cached; /* a template's step, whose name starts with SNAPSHOT_CACHED */
};

/* No name of a user's can start so. */
#define SNAPSHOT_CACHED "@"

bool snapshots_is_cached(const char *name);

/* Drops the cached steps on `image` (NULL for any), but for the newest `keep`. */
void snapshots_drop_cached(struct artifacts *artifacts, const char *image, size_t keep);

/* Without the tag "default". Free with g_free. */
char *snapshots_plain_name(const char *name);

/* For NAME or NAME:TAG, as images have too. `what` names it in the error. */
int snapshots_check_form(const char *what, const char *name, struct error *err);

/* Fails on a name that is malformed or taken. */
int snapshots_check_name(struct artifacts *artifacts, const struct snapshot_request *request,
                         struct error *err);

/* These return descriptions, as `ramet snapshot inspect` prints them. */
json_t *snapshots_describe(struct artifacts *artifacts, const char *name, struct error *err);
json_t *snapshots_list(struct artifacts *artifacts, struct error *err);

/* Names a manifest whose parts are all stored, and takes no lock on them: hold the store. */
json_t *snapshots_commit(struct artifacts *artifacts, struct manifest *manifest,
                         const struct snapshot_request *request, uint64_t added, struct error *err);

/* Frees the name. The next collection frees the space. */
int snapshots_remove(struct artifacts *artifacts, const char *name, struct error *err);

/* Hashes every byte of it anew, and returns its manifest. The caller holds the store. */
struct manifest *snapshots_verify(struct artifacts *artifacts, const char *name, struct error *err);

/* Its row in the catalog, and the purpose that its manifest must have (free with g_free). */
json_t *snapshots_find(struct artifacts *artifacts, const char *name, struct error *err);
char *snapshots_purpose(const char *name);

/*
 * For saved memory that cannot be used: adds that it is kept, and that `command` boots from its
 * disk if that is whole. Returns -1.
 */
int snapshots_refuse_memory(struct artifacts *artifacts, const struct manifest *manifest,
                            const char *command, struct error *err);
