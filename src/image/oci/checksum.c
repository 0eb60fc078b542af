#include "image/oci/checksum.h"

#include "base/io.h"
#include "base/scope.h"

#include <glib.h>

enum { BLOCK_BYTES = 256 * 1024 };

bool checksum_is_valid(const char *digest)
{
    return digest && g_regex_match_simple("^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})\\z", digest,
                                          G_REGEX_RAW, 0);
}

void checksum_start(struct checksum *checksum, const char *like)
{
    bool longer = like && g_str_has_prefix(like, "sha512:");

    checksum->algorithm = longer ? "sha512" : "sha256";
    if (!checksum->context)
        checksum->context = EVP_MD_CTX_new();
    EVP_DigestInit_ex(checksum->context, longer ? EVP_sha512() : EVP_sha256(), NULL);
}

void checksum_add(struct checksum *checksum, const void *data, size_t size)
{
    EVP_DigestUpdate(checksum->context, data, size);
}

char *checksum_finish(struct checksum *checksum)
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    char hex[2 * EVP_MAX_MD_SIZE + 1];
    unsigned size = 0;

    EVP_DigestFinal_ex(checksum->context, bytes, &size);
    io_hex(bytes, size, hex);
    return g_strconcat(checksum->algorithm, ":", hex, NULL);
}

void checksum_clear(struct checksum *checksum)
{
    g_clear_pointer(&checksum->context, EVP_MD_CTX_free);
}

int checksum_compare(const char *actual, const char *expected, struct error *err)
{
    if (strcmp(actual, expected) == 0)
        return 0;
    return error_set(err, ERROR_DAMAGED, "its digest is %s, and should be %s", actual, expected);
}

void blob_close(struct blob *blob)
{
    closep(&blob->fd);
}

char *blob_checksum(const struct blob *blob, const char *like, struct error *err)
{
    AUTO(checksum_clear) struct checksum checksum = { 0 };
    g_autofree char *block = g_malloc(BLOCK_BYTES);

    checksum_start(&checksum, like);
    for (uint64_t done = 0; done < blob->size;) {
        ssize_t count = io_pread_all(blob->fd, block, MIN(blob->size - done, BLOCK_BYTES),
                                     blob->offset + (off_t)done);

        if (count < 0)
            error_sys(err, errno, "read it");
        if (count == 0)
            error_set(err, ERROR_DAMAGED, "it ends after %lu of its %lu bytes", done, blob->size);
        if (count <= 0)
            return NULL;
        checksum_add(&checksum, block, (size_t)count);
        done += (uint64_t)count;
    }
    return checksum_finish(&checksum);
}
