/*
 * Blobs: the images, disk layers and kernels in the bucket. A blob is cut into blocks, which are
 * ordinary objects. An index, sealed under the cluster key, puts the blocks back together:
 * {files: [{name, size}], blocks: [{file, offset, size, digest}], packs}. `packs` is a pack map.
 * Every call blocks.
 */
#pragma once

#include "cluster/context.h"
#include "store/layered.h"

/* Builds an index, without a map, from the local copy of a blob. A disk is checked first. */
json_t *blob_make_index(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        struct error *err);

/* Reads one of an index's blocks from the local copy, without checking the block's digest. */
GBytes *blob_read_block(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        const json_t *index, const json_t *block, struct error *err);

/* Downloads a blob, and creates or replaces its local copy. */
int blob_fetch(struct cluster *cluster, enum stored_kind kind, const char *digest,
               struct error *err);

/* As layered_table_read, for the image with this digest. */
int blob_read_table(struct cluster *cluster, const char *digest, struct layered_table *out,
                    struct error *err);
