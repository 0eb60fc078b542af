/* A request's body that is too large for memory, kept in a file until the request ends. */
#pragma once

#include "api/http/request.h"
#include "base/file.h"

#define SPOOL_FILE "body"

struct spool {
    struct scratch folder;
    int fd;
    uint64_t size;
};

/* A route's `receive`. It sets request->spool, and takes up to max_image_size. */
int spool_receive(struct request *request, const void *data, size_t size, struct error *err);
void spool_free(struct spool *spool);
