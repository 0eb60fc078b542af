/*
 * A memory image is guest memory in anonymous files that VMMs map privately, so that the VMMs share
 * its pages and cannot alter them. An image is filled once, and then the kernel seals it against
 * any further write.
 *
 * Each file is a segment. Writes go to the image's own file, segment 0. The other segments are
 * shared with the images that this image descends from. An image with one segment is flat: that
 * file alone is the guest's memory.
 */
#pragma once

#include "base/error.h"
#include "base/scope.h"
#include "memory/matching.h"

#include <glib.h>
#include <stdbool.h>

struct memory_image;

struct memory_image *memory_image_new(uint64_t size, struct error *err);

/*
 * Rebuilds an image from the sealed files of a running VMM. Takes ownership of `fds`, even on
 * failure. Without runs, the image is flat.
 */
struct memory_image *memory_image_adopt(const int *fds, int fd_count, const struct memory_run *runs,
                                        size_t run_count, struct error *err);

/* Where an overlay's own pages are. `read` gets whole pages, and any thread may call it. */
struct memory_source {
    int (*read)(void *data, uint64_t offset, void *pages, size_t size, struct error *err);
    void (*free)(void *data);
    void *data;
};

/*
 * Returns an overlay, which stores no pages. It reads as `base`, except that the pages given to
 * memory_image_cover come from `source`. An overlay can only be read, and a VMM can map only its
 * base.
 */
struct memory_image *memory_image_overlay(struct memory_image *base, struct memory_source source);
void memory_image_cover(struct memory_image *overlay, uint64_t offset, uint64_t size);

/* Returns an overlay's base, and any other image itself. */
struct memory_image *memory_image_base(struct memory_image *image);
const struct memory_source *memory_image_source(const struct memory_image *overlay);

struct memory_image *memory_image_ref(struct memory_image *image);
void memory_image_unref(struct memory_image *image);
DEFINE_CLEANUP(struct memory_image *, memory_image_unref)

/* Returns a borrowed descriptor of segment 0. */
int memory_image_fd(const struct memory_image *image);
uint64_t memory_image_size(const struct memory_image *image);

/*
 * Puts borrowed descriptors of a sealed image's segments in `fds`, which needs room for
 * MEMORY_MAX_SEGMENTS, and returns their count.
 */
int memory_image_segments(const struct memory_image *image, int *fds);
/* Returns a new array of struct memory_run that says how to map a sealed image. */
GArray *memory_image_runs(const struct memory_image *image);

struct segment_use {
    uint64_t inode;           /* the same for all images that share the segment */
    uint64_t used_bytes;      /* of the pages that this image has in it */
    uint64_t allocated_bytes; /* of all its pages, which grow as guests touch its holes */
};

/*
 * Describes a sealed image's segments in `uses`, which needs room for MEMORY_MAX_SEGMENTS, and
 * returns their count. memory_image_remeasure only updates their `allocated_bytes`.
 */
int memory_image_describe(const struct memory_image *image, struct segment_use *uses);
void memory_image_remeasure(const struct memory_image *image, struct segment_use *uses);

/*
 * Returns the bytes of host memory that segment 0 spends on pages of zeros. The kernel allocates
 * such a page when a guest touches a hole in the file.
 */
uint64_t memory_image_waste(const struct memory_image *image);

/* Writes whole pages, each at most once. Pages of zeros stay holes. Any thread may call. */
int memory_image_write(struct memory_image *image, uint64_t offset, const void *data, size_t size,
                       struct error *err);

/*
 * Makes the pages of this range that `base` uses read as zeros in `image`, which is to inherit from
 * `base` or is an overlay on it. Returns the size of those that it had not set before. They can
 * still be written after.
 */
uint64_t memory_image_zero(struct memory_image *image, const struct memory_image *base,
                           uint64_t offset, uint64_t size);

/*
 * Allocates and maps whole pages before they are written, because allocation is most of a write's
 * cost. Returns false if the host refuses. Sealing frees the reserved pages that stayed zero.
 */
bool memory_image_reserve(struct memory_image *image, uint64_t offset, size_t size);

/*
 * Returns the address of a reserved page, or NULL if the page is not reserved. Data that is put at
 * this address can be passed to memory_image_write without being copied.
 */
uint8_t *memory_image_place(const struct memory_image *image, uint64_t offset);

/* Returns the bytes that have been written, not counting pages of zeros. */
uint64_t memory_image_written(const struct memory_image *image);

/* Returns how many windows have a written page. Segment 0 gets all the pages of those. */
uint64_t memory_image_written_windows(const struct memory_image *image);

/* Takes from `base` every page that has not been written, by sharing or by copying. */
int memory_image_inherit(struct memory_image *image, const struct memory_image *base,
                         enum memory_sharing sharing, struct error *err);

int memory_image_seal(struct memory_image *image, struct error *err);

size_t memory_image_windows(const struct memory_image *image);

/* Whether a window may contain anything but zeros. Only such windows can be read. */
bool memory_image_uses(const struct memory_image *image, size_t window);

/* Returns a bit for each page of the window that may contain anything but zeros. */
uint16_t memory_image_used_pages(const struct memory_image *image, size_t window);

/*
 * Remembers the digest of a window that will not be written again. Every image and overlay that has
 * the window unchanged can then recall it. Any thread may call either.
 */
void memory_image_remember(const struct memory_image *image, size_t window,
                           const struct window_digest *digest);
bool memory_image_recall(const struct memory_image *image, size_t window,
                         struct window_digest *digest);

/* Offers a sealed image's segments to memory_image_share. A VMM has shown that it can map them. */
void memory_image_offer(const struct memory_image *image);

/* Returns the origin of the segment that has this window unchanged, or else 0. */
int64_t memory_image_origin(const struct memory_image *image, size_t window);

/*
 * Gives an empty image its segments; see matching.h. memory_image_uses is then true for the windows
 * that running VMs have already. The others must be written, each by calls of its own.
 */
int memory_image_share(struct memory_image *image, const struct wanted_window *wanted,
                       struct error *err);

/* Returns the bytes read, which are fewer than MEMORY_WINDOW_BYTES only for the last window. */
ssize_t memory_image_read(const struct memory_image *image, size_t window, void *data,
                          struct error *err);
