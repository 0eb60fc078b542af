/*
 * Reads an image from this host: an OCI layout, the output of `docker save`, or a root filesystem
 * as a tar archive.
 */
#pragma once

#include "image/oci/layer.h"
#include "image/oci/source.h"

/*
 * `fd` is a folder or a file, and is borrowed. `wanted` names the image to take if there are
 * several, and may be NULL.
 */
struct source *local_source_open(int fd, const char *wanted, struct budget *budget,
                                 struct recipe *out, struct error *err);
