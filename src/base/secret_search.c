#include "base/secret_search.h"

#include <glib.h>
#include <openssl/crypto.h>
#include <stdint.h>

/* Rabin-Karp, with a random base. */
const void *secret_search(const void *text, size_t size, const void *secret, size_t length)
{
    if (length == 0 || length > size)
        return NULL;

    const uint64_t base = (uint64_t)g_random_int() << 32 | g_random_int() | 1;
    const uint8_t *bytes = text;
    uint64_t wanted = 0;
    uint64_t power = 1;
    uint64_t hash = 0;

    for (size_t i = 0; i < length; i++) {
        wanted = wanted * base + ((const uint8_t *)secret)[i];
        hash = hash * base + bytes[i];
        power *= base;
    }
    for (size_t at = 0;; at++) {
        if (hash == wanted && CRYPTO_memcmp(bytes + at, secret, length) == 0)
            return bytes + at;
        if (at + length == size)
            return NULL;
        hash = hash * base + (bytes[at + length] - power * bytes[at]);
    }
}
