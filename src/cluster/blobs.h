/*
 * Images, disk layers and kernels in the bucket. Their data is cut into blocks, which are objects
 * like any other. An index, sealed under the cluster key, puts them back together:
 * {files: [{name, size}], blocks: [{file, offset, size, digest}]}.
 */
#pragma once

#include "cluster/context.h"

/* From the bucket, or ERROR_NOT_FOUND. */
json_t *blob_get_index(struct cluster *cluster, enum stored_kind kind, const char *digest,
                       struct error *err);
int blob_put_index(struct cluster *cluster, enum stored_kind kind, const char *digest,
                   const json_t *index, struct error *err);

/* From the local copy, which is checked. */
json_t *blob_make_index(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        struct error *err);

/* One of an index's blocks, from the local copy. Not checked. */
GBytes *blob_read_block(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        const json_t *index, const json_t *block, struct error *err);

/* Makes or replaces the local copy. */
int blob_fetch(struct cluster *cluster, enum stored_kind kind, const char *digest,
               struct error *err);
