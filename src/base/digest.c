#include "base/digest.h"

#include "base/file.h"
#include "base/io.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <sys/stat.h>

enum { BLOCK_BYTES = 64 * 1024 };

bool digest_is_valid(const char *hex)
{
    const size_t length = sizeof(struct digest) - 1;

    return hex && strspn(hex, "0123456789abcdef") == length && hex[length] == '\0';
}

struct digest digest_finish(const blake3_hasher *hasher)
{
    uint8_t bytes[BLAKE3_OUT_LEN];
    struct digest digest;

    blake3_hasher_finalize(hasher, bytes, sizeof(bytes));
    io_hex(bytes, sizeof(bytes), digest.hex);
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    blake3_hasher hasher;

    blake3_hasher_init(&hasher);
    blake3_hasher_update(&hasher, data, size);
    return digest_finish(&hasher);
}

int digest_file(int fd, struct digest *out, struct error *err)
{
    uint8_t block[BLOCK_BYTES];
    blake3_hasher hasher;
    ssize_t count;

    blake3_hasher_init(&hasher);
    for (off_t at = 0; (count = io_pread_all(fd, block, sizeof(block), at)) > 0; at += count)
        blake3_hasher_update(&hasher, block, (size_t)count);
    if (count < 0)
        return error_sys(err, errno, "read");
    *out = digest_finish(&hasher);
    return 0;
}

/* Digests are compared, so that the time taken says nothing of the secret's length either. */
bool digest_secret_matches(const char *given, const char *secret)
{
    if (!given || !*secret)
        return false;

    struct digest a = digest_of(given, strlen(given));
    struct digest b = digest_of(secret, strlen(secret));
    return CRYPTO_memcmp(a.hex, b.hex, sizeof(a.hex)) == 0;
}

bool digest_all_zero(const void *data, size_t size)
{
    const uint8_t *bytes = data;

    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void add_block(blake3_hasher *hasher, off_t offset, const void *data, size_t size)
{
    /* The block has its own hash: a label in front would misalign it for BLAKE3's SIMD code. */
    blake3_hasher inner;
    uint8_t bytes[BLAKE3_OUT_LEN];
    uint64_t label = GUINT64_TO_LE((uint64_t)offset);

    blake3_hasher_init(&inner);
    blake3_hasher_update(&inner, data, size);
    blake3_hasher_finalize(&inner, bytes, sizeof(bytes));
    blake3_hasher_update(hasher, &label, sizeof(label));
    blake3_hasher_update(hasher, bytes, sizeof(bytes));
}

int digest_sparse_blocks(int fd, off_t size, digest_visitor *visit, void *context,
                         struct digest *out, struct error *err)
{
    uint8_t block[BLOCK_BYTES];
    blake3_hasher hasher;
    off_t at = 0;
    off_t end = 0;
    int found = 0;

    blake3_hasher_init(&hasher);
    while (at < size && (found = file_next_extent(fd, &at, &end, err)) > 0) {
        /* Reading whole blocks makes the digest independent of where the file has holes. */
        for (at -= at % BLOCK_BYTES; at < MIN(end, size); at += BLOCK_BYTES) {
            size_t wanted = (size_t)MIN(size - at, BLOCK_BYTES);
            ssize_t count = io_pread_all(fd, block, wanted, at);

            if (count != (ssize_t)wanted)
                return error_sys(err, count < 0 ? errno : EIO, "read");
            if (digest_all_zero(block, wanted))
                continue;
            add_block(&hasher, at, block, wanted);
            if (visit && visit(context, at, block, wanted, err) < 0)
                return -1;
        }
    }
    if (found < 0)
        return -1;
    add_block(&hasher, size, "", 0);
    *out = digest_finish(&hasher);
    return 0;
}

int digest_sparse_file(int fd, struct digest *out, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_sys(err, errno, "stat");
    return digest_sparse_blocks(fd, status.st_size, NULL, NULL, out, err);
}
