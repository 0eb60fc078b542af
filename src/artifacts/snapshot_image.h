/* A snapshot's disk as a container image. */
#pragma once

#include "artifacts/images.h"

/*
 * As images_export, with the snapshot's changes as a second layer and its defaults for commands.
 * Sets `export.row` and `export.changes` itself. Boots a VM, and writes nothing before that has
 * ended.
 */
int snapshot_image_export(struct artifacts *artifacts, const char *name, struct export export,
                          struct error *err);
