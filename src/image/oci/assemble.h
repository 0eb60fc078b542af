/* From an image's layers to one root image. */
#pragma once

#include "base/wait.h"
#include "image/oci/budget.h"
#include "image/oci/source.h"

/* Fetches and reads the layers in parallel, and creates `name` in the budget's scratch folder.
 * `cwd` may be NULL. */
int assemble_image(struct source *source, const json_t *layers, const char *cwd, const char *name,
                   struct budget *budget, const struct progress *progress, struct error *err);
