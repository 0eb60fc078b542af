/* Turns the layers of a container image into a layered image; see store/layered.h. */
#pragma once

#include "base/wait.h"
#include "image/oci/budget.h"
#include "image/oci/source.h"

/*
 * Fetches and reads the layers in parallel, and leaves the image's new files in the budget's
 * scratch folder, each named by its digest. `cwd` is a working directory to create in the image, or
 * NULL. The caller has a store scope. Blocks.
 *
 * `known` maps the digests of container layers to those of their files in the store. A layer whose
 * file is there is not fetched. Returns the same kind of map for this image's layers.
 */
json_t *assemble_image(struct source *source, const json_t *layers, const json_t *known,
                       const char *cwd, struct budget *budget, const struct progress *progress,
                       struct digest *head, struct error *err);
