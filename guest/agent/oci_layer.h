/* The changes that the guest's disk makes to its image, as a layer of a container image. */
#pragma once

#include "base/error.h"

/*
 * A helper without arguments, which writes the layer to standard output as a tar stream. Nothing
 * else may run in the guest. Equal disks give equal bytes.
 */
int oci_layer_write(char **argv, struct error *err);
