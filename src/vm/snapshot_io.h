/* Writes captures to the store and reads them back. Callers have a scope (STORE_SCOPE). */
#pragma once

#include "store/manifest.h"
#include "vm/capture.h"
#include "vm/spec.h"

/*
 * Stores the capture's disk, and `with_memory` also its memory and device state. Returns a manifest
 * without a purpose, for snapshot_io_commit. Adds to `*added` the bytes that the store did not
 * have.
 */
struct manifest *snapshot_io_write(struct store *store, struct capture *capture,
                                   const struct spec *spec, bool with_memory, uint64_t *added,
                                   struct error *err);

/* Sets the manifest's purpose, and stores the manifest with manifest_put. */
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

/*
 * Returns the manifest `id` as a capture, once its disk and device state are checked. A thread is
 * still checking and loading the memory, so a VMM can start meanwhile. Call capture_wait, which
 * reports damaged memory, before the scope ends.
 */
struct capture *snapshot_io_begin_load(struct store *store, const struct manifest *manifest,
                                       const char *id, struct error *err);

/* As snapshot_io_begin_load, but also waits for the memory. */
struct capture *snapshot_io_load(struct store *store, const struct manifest *manifest,
                                 const char *id, struct error *err);
