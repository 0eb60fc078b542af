/* Turns the layers of a container image into one squashfs root image. */
#pragma once

#include "base/wait.h"
#include "image/oci/budget.h"
#include "image/oci/source.h"

/*
 * Fetches and reads the layers in parallel, and creates `name` in the budget's scratch folder.
 * `cwd` is a working directory to create in the image, or NULL. Blocks until the image is packed.
 */
int assemble_image(struct source *source, const json_t *layers, const char *cwd, const char *name,
                   struct budget *budget, const struct progress *progress, struct error *err);
