/*
 * Brings one root, which is a manifest or a blob, under the current key: from the previous key, or
 * from the plaintext of format 1. That only adds to the bucket, and the root's own record comes
 * last, so a crash loses nothing. A collection deletes the old form. Every call blocks.
 */
#pragma once

#include "cluster/context.h"

/* For the collector, which keeps all others from deleting. A missing root is no failure. */
int reencrypt_root(struct cluster *cluster, enum stored_kind kind, const char *digest,
                   struct error *err);

/*
 * Call after a failed read of a pinned root. If `err` says that it is missing, and format 1 has
 * stored it, encrypts it now. Returns true if the read is worth retrying.
 */
bool reencrypt_missing(struct cluster *cluster, enum stored_kind kind, const char *digest,
                       struct error *err);
