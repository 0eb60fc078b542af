/* The digests of container images: "sha256:HEX" or "sha512:HEX". */
#pragma once

#include "base/error.h"

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* False for NULL, and for all else that is not safe in a file's name or a URL. */
bool checksum_is_valid(const char *digest);

/* Start it zeroed. */
struct checksum {
    EVP_MD_CTX *context;
    const char *algorithm;
};

/* Starts, or starts again, with the algorithm of `like`. That may be NULL. */
void checksum_start(struct checksum *checksum, const char *like);
void checksum_add(struct checksum *checksum, const void *data, size_t size);
char *checksum_finish(struct checksum *checksum); /* free with g_free */
void checksum_clear(struct checksum *checksum);

/* ERROR_DAMAGED unless they are equal. */
int checksum_compare(const char *actual, const char *expected, struct error *err);

/* Part of a file. It owns its descriptor. */
struct blob {
    int fd;
    off_t offset;
    uint64_t size;
};
#define BLOB_NONE ((struct blob){ .fd = -1 })

void blob_close(struct blob *blob);

/* Free with g_free. */
char *blob_checksum(const struct blob *blob, const char *like, struct error *err);
