/* What a daemon does to the store before it uses it. */
#pragma once

#include "store/store.h"

/*
 * Removes unfinished files, tells the pack index of the packs that it lacks, and packs the objects
 * of format 1. It can be killed at any step and run again. No other thread may use the store yet.
 */
int recover_store(struct store *store, struct error *err);
