/*
 * A template is the snapshots NAME and NAME:TAG that builds have made. Their manifests have
 * "build": {id, key, made_ms, start}. Any thread may call.
 */
#pragma once

#include "artifacts/snapshots.h"

#define DEFAULT_TAG "default"

/* Returns the NAME in NAME or NAME:TAG. Free with g_free. */
char *tags_template(const char *name);

/* Returns the TAG in NAME:TAG, or DEFAULT_TAG. */
const char *tags_tag(const char *name);

/* Returns the snapshot names for `tags`, an array of TAG or NAME:TAG, in the template of `name`. */
json_t *tags_names(const char *name, const json_t *tags, struct error *err);

/* Returns the tag of each snapshot name in `names`. */
json_t *tags_of(const json_t *names);

/* Fails unless each name is free or a build's, so no template replaces a user's own snapshot. */
int tags_check(struct artifacts *artifacts, const json_t *names, struct error *err);

/*
 * Gives each of the names to a manifest whose parts are stored, and makes NAME:`build_id` mean it.
 * The caller has a store scope.
 */
int tags_commit(struct artifacts *artifacts, struct manifest *manifest, const json_t *names,
                const char *build_id, uint64_t added, struct error *err);

/* Returns the manifest of snapshot `name`. The caller has a store scope. */
struct manifest *tags_manifest(struct artifacts *artifacts, const char *name, struct error *err);

/* These answer as E2B does: {buildID, tags}, and [{tag, buildID, createdAt}]. */
json_t *tags_assign(struct artifacts *artifacts, const char *target, const json_t *tags,
                    struct error *err);
json_t *tags_list(struct artifacts *artifacts, const char *name, struct error *err);

int tags_remove(struct artifacts *artifacts, const char *name, const json_t *tags,
                struct error *err);

/* Removes snapshot `name` and, unless `name` has a tag, all snapshots of that template. */
int tags_remove_template(struct artifacts *artifacts, const char *name, struct error *err);
