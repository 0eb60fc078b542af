/* BLAKE3 digests, as lower-case hexadecimal. */
#pragma once

#include "base/error.h"

#include <blake3.h>
#include <stdbool.h>
#include <stddef.h>

struct digest {
    char hex[2 * BLAKE3_OUT_LEN + 1];
};

struct digest digest_finish(const blake3_hasher *hasher);
struct digest digest_of(const void *data, size_t size);

/* The digest of a file's bytes, as b3sum prints it. */
int digest_file(int fd, struct digest *out, struct error *err);

/* Covers the size and each non-zero block with its offset, so holes cost nothing. */
int digest_sparse_file(int fd, struct digest *out, struct error *err);

bool digest_all_zero(const void *data, size_t size);
