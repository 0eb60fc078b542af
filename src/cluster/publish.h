/* Uploads to the bucket. */
#pragma once

#include "cluster/context.h"

/*
 * Uploads what the bucket lacks of a manifest, an image or a kernel in the local store. Packs go
 * first, then maps, and a manifest last. The data is safe from collection until the caller's pin
 * ends. Blocks.
 */
int publish(struct cluster *cluster, enum stored_kind kind, const char *digest, struct error *err);
