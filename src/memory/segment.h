/*
 * One file of a memory image. A segment is reference-counted, and keeps the digests of its windows,
 * so that all images with this segment have them. Any thread may call.
 *
 * A segment's *origin* is a random number, which the file's name keeps for later daemons. A resume
 * gives an old origin to a new segment that has nothing but windows of that origin. So only the
 * descendants of one guest share a segment. A jailed VMM sees only its own windows of it.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The digest of a window's pages that are not all zeros. `pages` has a bit for each of those. */
struct window_digest {
    uint16_t pages;
    struct digest digest;
};

struct segment {
    int fd;
    int64_t origin; /* 0 if it is not known */
    size_t windows;
    int references; /* This and the next two are guarded by one lock for all segments. */
    GList *offer;
    GList *scan;
    dev_t device; /* This and the next two are set once, by segment_scan. */
    ino_t inode;
    uint16_t *used;                /* A counted box, which all segments of one file share. */
    GMutex lock;                   /* Guards `digests`. */
    struct window_digest *digests; /* One for each window, or NULL if none is known. */
};

/* Returns the file for a segment. An `origin` of 0 asks for a new one. */
int segment_create_file(uint64_t size, int64_t origin, struct error *err);

/* Takes ownership of `fd`. */
struct segment *segment_new(int fd, size_t windows);
struct segment *segment_ref(struct segment *segment);
void segment_unref(struct segment *segment);

uint64_t segment_allocated_bytes(const struct segment *segment);

/*
 * Returns a mask for each window of a new segment, with a bit for each page that is not all zeros.
 * The file must be sealed, and have the segment's size. It is read unless another segment of it has
 * been scanned. Call this once.
 */
const uint16_t *segment_scan(struct segment *segment, struct error *err);

void segment_remember(struct segment *segment, size_t window, const struct window_digest *digest);
bool segment_recall(struct segment *segment, size_t window, struct window_digest *digest);

/* Lets segment_find_offered return this sealed segment for as long as it exists. */
void segment_offer(struct segment *segment);

/* Returns references to the offered segments of this origin and size. */
GPtrArray *segment_find_offered(int64_t origin, size_t windows);
