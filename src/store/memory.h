/*
 * A memory image: guest memory as one descriptor that VMMs map privately, so they share its pages
 * and cannot alter them. It is filled once, then sealed by the kernel against any further write.
 */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <stdbool.h>
#include <stdint.h>

enum { MEMORY_PAGE_BYTES = 4096 };

struct memory_image;

struct memory_image *memory_image_new(uint64_t size, struct error *err);

/* Takes over the descriptor of a sealed image, such as one that a running VMM holds. */
struct memory_image *memory_image_adopt(int fd, struct error *err);

struct memory_image *memory_image_ref(struct memory_image *image);
void memory_image_unref(struct memory_image *image);
DEFINE_CLEANUP(struct memory_image *, memory_image_unref)

int memory_image_fd(const struct memory_image *image);
uint64_t memory_image_size(const struct memory_image *image);

/* Host memory that holds only zeros: a guest that touches a hole makes the kernel fill it. */
uint64_t memory_image_waste(const struct memory_image *image);

/* Sets whole pages, each at most once. Pages of zeros stay holes. Any thread may call. */
int memory_image_write(struct memory_image *image, uint64_t offset, const void *data, size_t size,
                       struct error *err);

/* Copies from `base` every page that has not been set. */
int memory_image_inherit(struct memory_image *image, const struct memory_image *base,
                         struct error *err);

int memory_image_seal(struct memory_image *image, struct error *err);

/* Finds the first run of pages at or after `*start` that may hold something other than zeros. */
bool memory_image_next_run(const struct memory_image *image, uint64_t *start, uint64_t *end);
