/* Turns one of ramet's images back into a container image, in which it is a single layer. */
#pragma once

#include "base/json.h"
#include "image/oci/checksum.h"
#include "store/layered.h"

/* Takes the next bytes of an archive. */
typedef int export_sink(void *data, const void *bytes, size_t size, struct error *err);

struct export
{
    const struct image_files *image;
    struct store *store;
    const json_t *row;          /* The image's row in the catalog, for its defaults. */
    const struct blob *changes; /* An uncompressed second layer, or NULL. */
    const char *tag;            /* A reference with a tag. */
    int hangup_fd;
    export_sink *write;
    void *data;
};

/* Writes a tar archive of an OCI layout, which `docker load` takes too. Blocks. */
int export_archive(const struct export *export, struct error *err);
