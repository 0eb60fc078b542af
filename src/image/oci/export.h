/* Turns one of ramet's images back into a container image with a single layer. */
#pragma once

#include "base/json.h"

/* Takes the next bytes of an archive. */
typedef int export_sink(void *data, const void *bytes, size_t size, struct error *err);

struct export
{
    int squashfs;
    const json_t *row; /* The image's row in the catalog, for its defaults. */
    const char *tag;
    int scratch; /* A folder with room for the image's uncompressed contents. */
    int hangup_fd;
    export_sink *write;
    void *data;
};

/* Writes an archive that `docker load` takes. Blocks. */
int export_docker_archive(const struct export *export, struct error *err);
