/* Sending to the bucket what it lacks. */
#pragma once

#include "cluster/context.h"

/*
 * For a manifest, an image or a kernel in the local store. Objects go first, then indexes, and a
 * manifest last. It is safe from collection until the caller's hold ends.
 */
int publish(struct cluster *cluster, enum stored_kind kind, const char *digest, struct error *err);
