/* The digests of container images: "sha256:HEX" or "sha512:HEX". */
#pragma once

#include "base/error.h"

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Whether `digest` is well formed, and therefore safe in a file name or a URL. Accepts NULL. */
bool checksum_is_valid(const char *digest);

/* Initialize with zeros. */
struct checksum {
    EVP_MD_CTX *context;
    const char *algorithm;
};

/* Starts or restarts with the algorithm of the digest `like`, or with SHA-256 if that is NULL. */
void checksum_start(struct checksum *checksum, const char *like);
void checksum_add(struct checksum *checksum, const void *data, size_t size);
char *checksum_finish(struct checksum *checksum); /* Free with g_free. */
void checksum_clear(struct checksum *checksum);

/* Fails with ERROR_DAMAGED unless the two digests are equal. */
int checksum_compare(const char *actual, const char *expected, struct error *err);

/* A range of a file. The blob owns its descriptor. */
struct blob {
    int fd;
    off_t offset;
    uint64_t size;
    bool has_other_digest; /* It has been verified, but not by the digest in its descriptor. */
};
#define BLOB_NONE ((struct blob){ .fd = -1 })

void blob_close(struct blob *blob);

/* Returns the digest of a blob, with the algorithm of `like`. Free with g_free. */
char *blob_checksum(const struct blob *blob, const char *like, struct error *err);
