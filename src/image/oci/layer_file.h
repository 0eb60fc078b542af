/*
 * A layer file has a layer's entries behind its contents. So a later image with the same layer
 * needs neither to fetch nor to unpack it. docs/snapshots.md gives the format.
 */
#pragma once

#include "image/oci/layer.h"

/* Completes the layer's file. Equal layers give identical files. */
int layer_file_finish(const struct layer *layer, struct error *err);

/*
 * Adds the entries of a completed file to the empty layer that has it open. They count against
 * `budget`. The file may be hostile.
 */
int layer_file_load(struct layer *layer, struct budget *budget, struct error *err);
