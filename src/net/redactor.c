#include "net/redactor.h"

#include "base/secret_search.h"
#include "net/http.h"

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

/* `text` and `held` end at the same place in the stream. */
static void blank(const GByteArray *text, const char *secret, GByteArray *held)
{
    const size_t length = strlen(secret);
    const uint8_t *end = text->data + text->len;

    for (const uint8_t *at = text->data;
         (at = secret_search(at, (size_t)(end - at), secret, length)); at++) {
        size_t after = (size_t)(end - at) - length;

        if (after < held->len) {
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
