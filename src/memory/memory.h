/*
 * A memory image: guest memory in anonymous files that VMMs map privately, so they share its pages
 * and cannot alter them. It is filled once, then sealed by the kernel against any further write.
 *
 * What is written goes to its own file, layer 0. Other layers are shared with the images that it
 * descends from. An image with one layer is flat: that file alone is the guest's memory.
 */
#pragma once

#include "base/error.h"
#include "base/scope.h"
#include "memory/memory_run.h"

#include <glib.h>
#include <stdbool.h>

enum {
    MEMORY_PAGE_BYTES = 4096,
    MEMORY_WINDOW_PAGES = 16, /* a window lies wholly in one layer */
    MEMORY_WINDOW_BYTES = MEMORY_WINDOW_PAGES * MEMORY_PAGE_BYTES,
    MEMORY_SMALL_BYTES = 32 * 1024 * 1024, /* what a fork copies without being noticed */
};

enum memory_sharing {
    MEMORY_FLAT,
    MEMORY_LAYERED,
    MEMORY_REPLACES_BASE, /* layered, and worth a large copy if that frees a layer of the base */
};

struct memory_image;

struct memory_image *memory_image_new(uint64_t size, struct error *err);

/* From the sealed files that a running VMM holds, which it takes over. No runs mean a flat one. */
struct memory_image *memory_image_adopt(const int *fds, int fd_count, const struct memory_run *runs,
                                        size_t run_count, struct error *err);

struct memory_image *memory_image_ref(struct memory_image *image);
void memory_image_unref(struct memory_image *image);
DEFINE_CLEANUP(struct memory_image *, memory_image_unref)

/* Of layer 0. */
int memory_image_fd(const struct memory_image *image);
uint64_t memory_image_size(const struct memory_image *image);

/* Of a sealed image. `fds` gets up to MEMORY_MAX_LAYERS borrowed descriptors; returns how many. */
int memory_image_layers(const struct memory_image *image, int *fds);
GArray *memory_image_runs(const struct memory_image *image);

/* Host memory that holds only zeros: a guest that touches a hole makes the kernel fill it. */
uint64_t memory_image_waste(const struct memory_image *image);

/* Sets whole pages, each at most once. Pages of zeros stay holes. Any thread may call. */
int memory_image_write(struct memory_image *image, uint64_t offset, const void *data, size_t size,
                       struct error *err);

/*
 * Allocates and maps whole pages ahead of their write, which is most of its cost. False if the host
 * will not. Sealing frees those that are still zeros.
 */
bool memory_image_reserve(struct memory_image *image, uint64_t offset, size_t size);

/* NULL unless the page is reserved. What is put there, memory_image_write takes without a copy. */
uint8_t *memory_image_place(const struct memory_image *image, uint64_t offset);

/* The bytes that have been written, without pages of zeros. */
uint64_t memory_image_written(const struct memory_image *image);

/* Takes from `base` every page that has not been set, by sharing it or by copying it. */
int memory_image_inherit(struct memory_image *image, const struct memory_image *base,
                         enum memory_sharing sharing, struct error *err);

int memory_image_seal(struct memory_image *image, struct error *err);

size_t memory_image_windows(const struct memory_image *image);

/* Whether a window may hold something other than zeros. Only such a one can be read. */
bool memory_image_uses(const struct memory_image *image, size_t window);

/* Returns the bytes read, which are fewer than MEMORY_WINDOW_BYTES only for the last window. */
ssize_t memory_image_read(const struct memory_image *image, size_t window, void *data,
                          struct error *err);
