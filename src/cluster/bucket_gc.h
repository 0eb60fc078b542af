/* Garbage collection in the bucket. pins.h says how uploads and downloads are kept safe. */
#pragma once

#include "cluster/context.h"

/* The right to delete in the bucket and to change the cluster key. One node has it at a time. */
struct bucket_gc {
    struct cluster *cluster;
    int64_t lease; /* 0 without the right */
    int hangup_fd; /* whose hangup ends a collection, or -1 */
};

/* Takes the right, and brings the keyring up to date. ERROR_CONFLICT if another has the right. */
int bucket_gc_begin(struct bucket_gc *gc, struct error *err);
void bucket_gc_end(struct bucket_gc *gc);

/*
 * Deletes what nothing refers to, and adds its size to `*bytes`. What is in use but not under the
 * current key is encrypted again first, and its old form is then garbage. A collector without the
 * right only adds up the size.
 */
int bucket_gc_run(const struct bucket_gc *gc, uint64_t *bytes, struct error *err);
