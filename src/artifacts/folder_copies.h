/*
 * The daemon's copies of host folders are a cache. Each is a row among the volumes, under a name
 * that no volume can have. volume/folders.h makes them. Any thread may call.
 */
#pragma once

#include "artifacts/artifacts.h"

#define FOLDER_COPY_PREFIX ".folder-"

/* Several clients may each have just made a version, and be about to start a sandbox with it. */
enum { FOLDER_COPY_RECENT_MS = 10 * 60 * 1000 };

bool folder_copies_has_row(const json_t *row);

/* A row keeps its newest version, and of the others in its "recent" only those that pass this. */
bool folder_copies_is_recent(const json_t *version);

/* Drops the copies that were used least lately, until the rest have at most `most_bytes`. */
void folder_copies_trim(struct artifacts *artifacts, uint64_t most_bytes);
