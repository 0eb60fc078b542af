/* Snapshots by name, with memory or without (stages). Any thread may call. */
#pragma once

#include "agent/risks.h"
#include "artifacts/artifacts.h"

struct snapshot_request {
    const char
        *name; /* NAME or NAME:TAG, after any tenant. The tag "default" is the same as none. */
    bool with_memory;
    enum tolerance tolerance;
    bool replace;
    uint64_t
        imported_bytes; /* the size of its archive's parts, which the manifest cannot understate */
    bool cached;        /* a cached build step, whose name starts with SNAPSHOT_CACHED */
    json_t *mark;       /* see snapshots_mark; may be NULL */
    json_t *source;     /* the fields by which an event names the saved sandbox; may be NULL */
};

/* The prefix of cached build steps. No name that a user chooses can start with it. */
#define SNAPSHOT_CACHED "@"

/* The member of a row's summary that artifacts/build_ids.h keeps. Descriptions leave it out. */
#define SNAPSHOT_LATER_BUILDS "later_builds"

enum { SNAPSHOT_NAME_MAX = 128 }; /* for the name and for the tag, as at E2B */

bool snapshots_is_cached(const char *name);

/* Drops the cached build steps on `image`, or on any image if NULL, except the newest `keep`. */
void snapshots_drop_cached(struct artifacts *artifacts, const char *image, size_t keep);

/* Returns `name` without the tag "default". Free with g_free. */
char *snapshots_plain_name(const char *name);

/* Checks the form NAME or NAME:TAG, which images use too. The error calls the name `what`. */
int snapshots_check_form(const char *what, const char *name, struct error *err);

/* Fails on a name that is malformed or taken. */
int snapshots_check_name(struct artifacts *artifacts, const struct snapshot_request *request,
                         struct error *err);

/* These return descriptions, as `ramet snapshot inspect` prints them. */
json_t *snapshots_describe(struct artifacts *artifacts, const char *name, struct error *err);
json_t *snapshots_describe_row(const json_t *row);
json_t *snapshots_list(struct artifacts *artifacts, struct error *err);

/*
 * Gives a name to a manifest whose parts are all stored, and returns the description. The caller
 * has a store scope, which keeps those parts from being collected.
 */
json_t *snapshots_commit(struct artifacts *artifacts, struct manifest *manifest,
                         const struct snapshot_request *request, uint64_t added, struct error *err);

/* Frees the name. The next collection frees the space. */
int snapshots_remove(struct artifacts *artifacts, const char *name, struct error *err);

/* Hashes every byte of a snapshot, and returns its manifest. The caller has a store scope. */
struct manifest *snapshots_verify(struct artifacts *artifacts, const char *name, struct error *err);

/*
 * These return a snapshot's catalog row, and the purpose that its manifest must have. In a store
 * scope, snapshots_find pins the manifest. Free the purpose with g_free.
 */
json_t *snapshots_find(struct artifacts *artifacts, const char *name, struct error *err);
char *snapshots_purpose(const char *name);

/* The point in its source's history at which a row's snapshot was taken, or NULL; see journal.h. */
json_t *snapshots_mark(const json_t *row);

/* Returns the rows of the snapshots `name` and `name`:TAG. There may be none. */
json_t *snapshots_find_tags(struct artifacts *artifacts, const char *name, struct error *err);

/*
 * Extends an error about saved memory that cannot be used: says that nothing was deleted and, if
 * the disk is undamaged, that `command` boots from it. Returns -1.
 */
int snapshots_refuse_memory(struct artifacts *artifacts, const struct manifest *manifest,
                            const char *command, struct error *err);
