/* Captures in the store. The caller of each holds the store (STORE_LOCKED). */
#pragma once

#include "store/manifest.h"
#include "vm/capture.h"
#include "vm/spec.h"

/*
 * Stores the capture's disk, and its memory and device state if asked. Returns a manifest that is
 * yet to be put, with "purpose" unset. Adds to `*added` the bytes that the store did not have.
 */
struct manifest *snapshot_io_write(struct store *store, struct capture *capture,
                                   const struct spec *spec, bool with_memory, uint64_t *added,
                                   struct error *err);

/* Sets its purpose and puts it. */
int snapshot_io_commit(struct store *store, struct manifest *manifest, const char *purpose,
                       bool durable, struct digest *id, struct error *err);

/* Checks the image and each layer. See disks_open for `rehash`. */
int snapshot_io_check_disk(struct store *store, const struct manifest *manifest, bool rehash,
                           struct error *err);

/* Checks the memory and the device state in full, without keeping them. */
int snapshot_io_check_memory(struct store *store, const struct manifest *manifest,
                             struct error *err);

/* Fills an empty folder with the disk's layers, for a VM to start from. Checks nothing. */
int snapshot_io_link_disk(const struct manifest *manifest, int dir, struct error *err);

/* A capture whose memory is sealed, and was checked in full like its device state. */
struct capture *snapshot_io_load(struct store *store, const struct manifest *manifest,
                                 struct error *err);
