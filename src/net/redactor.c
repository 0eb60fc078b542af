#include "net/redactor.h"

#include "net/http.h"

#include <openssl/crypto.h>

struct redactor redactor_begin(const char *const *secrets)
{
    struct redactor redactor = { secrets, 0, g_byte_array_new(), g_byte_array_new() };

    for (; secrets && *secrets; secrets++)
        redactor.reach = MAX(redactor.reach, strlen(*secrets) - 1);
    return redactor;
}

void redactor_clear(struct redactor *redactor)
{
    g_byte_array_unref(redactor->recent);
    g_byte_array_unref(redactor->held);
}

/*
 * `text` and `held` end at the same place in the stream. This is Rabin-Karp with a random base,
 * because the speed of memmem tells which bytes a secret has.
 */
static void blank(const GByteArray *text, const char *secret, GByteArray *held)
{
    const uint64_t base = (uint64_t)g_random_int() << 32 | g_random_int() | 1;
    const size_t length = strlen(secret);
    uint64_t wanted = 0;
    uint64_t power = 1;
    uint64_t hash = 0;

    for (size_t i = 0; i < length; i++) {
        wanted = wanted * base + (uint8_t)secret[i];
        power *= base;
    }
    for (size_t end = 1; end <= text->len; end++) {
        size_t after = text->len - end;

        hash = hash * base + text->data[end - 1] -
               (end > length ? power * text->data[end - 1 - length] : 0);
        if (hash == wanted && end >= length && after < held->len &&
            CRYPTO_memcmp(text->data + end - length, secret, length) == 0) {
            size_t count = MIN(length, held->len - after);

            memset(held->data + held->len - after - count, '*', count);
        }
    }
}

void redactor_add(struct redactor *redactor, const uint8_t *data, size_t size)
{
    GByteArray *recent = redactor->recent;

    g_byte_array_append(redactor->held, data, (guint)size);
    if (!redactor->secrets || size == 0)
        return;
    g_byte_array_append(recent, data, (guint)size);
    for (const char *const *secret = redactor->secrets; *secret; secret++)
        blank(recent, *secret, redactor->held);
    g_byte_array_remove_range(recent, 0, recent->len - (guint)MIN(recent->len, redactor->reach));
}

size_t redactor_ready(const struct redactor *redactor)
{
    const GByteArray *held = redactor->held;
    size_t ready = held->len;

    while (ready > 0 && held->len - ready < redactor->reach &&
           http_is_one_line((const char *)held->data + ready - 1, 1))
        ready--;
    return ready;
}
