/* The changes that the guest's disk makes to its image, as a layer of a container image. */
#pragma once

#include "base/error.h"

/*
 * A helper without arguments, which writes the layer to standard output as a tar stream. Nothing
 * else may run in the guest. Equal disks give equal bytes.
 */
int oci_layer_write(char **argv, struct error *err);

/*
 * The helper "mount-layer KEY SALT last|more". Writes the changes to the mount with that key, as
 * they are at one moment. After "last", the disk takes no more writes. The layer is literal; see
 * struct layer in image/oci/layer.h. Its entries have stamps, and a file whose stamp is on standard
 * input has no contents; see stamps.h.
 */
int oci_layer_write_mount(char **argv, struct error *err);
