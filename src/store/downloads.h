/* RAMET_HOME/downloads: layers and uploads that can be had again. Those least lately used go first.
 */
#pragma once

#include "store/store.h"

/* Moves each file of `dir` there, and trims it. */
void downloads_keep(struct store *store, int dir);

/* Returns what it freed, or would have. */
uint64_t downloads_trim(struct store *store, uint64_t most_bytes, bool dry_run);
