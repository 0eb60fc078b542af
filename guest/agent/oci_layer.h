/* The changes that the guest's disk makes to its image, as a layer of a container image. */
#pragma once

#include "base/error.h"

/*
 * A helper without arguments, which writes the layer to standard output as a tar stream. Nothing
 * else may run in the guest. Equal disks give equal bytes.
 */
int oci_layer_write(char **argv, struct error *err);

/*
 * The helper "mount-layer". Writes the changes to the mount whose key is argv[0], as they are at
 * one moment. The layer is literal; see struct layer in image/oci/layer.h.
 */
int oci_layer_write_mount(char **argv, struct error *err);
