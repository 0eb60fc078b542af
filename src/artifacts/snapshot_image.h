/* A snapshot's disk in a small VM, and as a container image. */
#pragma once

#include "artifacts/images.h"
#include "artifacts/origin.h"
#include "vm/boot.h"

/* As origin_resolve, for a VM that only reads the disk of the snapshot `name`. */
int snapshot_image_resolve(struct artifacts *artifacts, const char *name, struct origin *out,
                           struct error *err);

/* Boots that VM, once the caller has checked the disk. Release `reservation` after a failure too.
 */
struct booted_vm *snapshot_image_boot(struct store *store, const struct origin *origin,
                                      struct reservation *reservation, struct error *err);

/*
 * As images_export, with the snapshot's changes as a second layer and its defaults for commands.
 * Sets `export.row` and `export.changes` itself. Boots a VM, and writes nothing before that has
 * ended.
 */
int snapshot_image_export(struct artifacts *artifacts, const char *name, struct export export,
                          struct error *err);
