/* BLAKE3 digests, as lower-case hexadecimal. */
#pragma once

#include "base/error.h"

#include <blake3.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct digest {
    char hex[2 * BLAKE3_OUT_LEN + 1];
};

/* Whether `hex` has the form of a digest, and so is safe as a file's name. False for NULL. */
bool digest_is_valid(const char *hex);

struct digest digest_finish(const blake3_hasher *hasher);
struct digest digest_of(const void *data, size_t size);

/* The digest of a file's bytes, as b3sum prints it. */
int digest_file(int fd, struct digest *out, struct error *err);

/* Digests a file's size and each non-zero block with its offset, so holes cost nothing. */
int digest_sparse_file(int fd, struct digest *out, struct error *err);

/* Gets each block that is digested, from the same buffer. Returns -1 to end the digest. */
typedef int digest_visitor(void *context, off_t offset, const uint8_t *block, size_t size,
                           struct error *err);

/* As digest_sparse_file, for a file that has `size` bytes. `visit` may be NULL. */
int digest_sparse_blocks(int fd, off_t size, digest_visitor *visit, void *context,
                         struct digest *out, struct error *err);

/*
 * Compares two texts in a time that depends on the contents of neither. Returns false if `given` is
 * NULL or `secret` is empty.
 */
bool digest_secret_matches(const char *given, const char *secret);

bool digest_all_zero(const void *data, size_t size);
