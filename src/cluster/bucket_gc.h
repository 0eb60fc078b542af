/* Collection in the bucket. holds.h says how it keeps clear of work that is under way. */
#pragma once

#include "cluster/cluster.h"

/* Adds the space that is, or would be, freed to `*bytes`. One node does this at a time. */
int sweep_bucket(struct cluster *cluster, bool dry_run, uint64_t *bytes, struct error *err);
