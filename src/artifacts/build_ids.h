/*
 * The ids by which E2B's clients name a snapshot, as NAME:BUILD_ID. A snapshot has the id of the
 * build that made it, and those of the later builds that found it in the cache. Any thread may
 * call.
 */
#pragma once

#include "artifacts/artifacts.h"

/*
 * Returns the newest id of the snapshot with this catalog row. Clients expect a UUID even for a
 * snapshot that no build made. Free with g_free.
 */
char *build_ids_newest(const json_t *row);

/* Whether `id` is one of the ids of the snapshot with this row. */
bool build_ids_contain(const json_t *row, const char *id);

/*
 * Gives snapshot `name` one more id, if it still has this manifest. At the limit, it loses the
 * oldest of its later ids.
 */
int build_ids_add(struct artifacts *artifacts, const char *name, const char *manifest,
                  const char *id, struct error *err);

/* As snapshots_find, but `reference` may also be NAME:BUILD_ID, for any tag of NAME. */
json_t *build_ids_resolve(struct artifacts *artifacts, const char *reference, struct error *err);
