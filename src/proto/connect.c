#include "proto/connect.h"

#include "proto/frame.h"

void connect_put(GByteArray *out, uint8_t flag, const json_t *message)
{
    g_autofree char *text = json_encode(message, 0);
    size_t size = strlen(text);
    uint32_t length = GUINT32_TO_BE((uint32_t)size);

    g_byte_array_append(out, &flag, sizeof(flag));
    g_byte_array_append(out, (const uint8_t *)&length, sizeof(length));
    g_byte_array_append(out, (const uint8_t *)text, (guint)size);
}

ssize_t connect_parse(const uint8_t *data, size_t size, uint8_t *flag, json_t **message,
                      struct error *err)
{
    struct reader reader = { .data = data, .size = size };

    *flag = get_u8(&reader);
    size_t length = get_u32(&reader);
    if (reader.bad)
        return 0;
    if (*flag != CONNECT_MESSAGE && *flag != CONNECT_END)
        return error_set(err, ERROR_INVALID, "a Connect envelope has the unsupported flags %#x",
                         *flag);
    if (length > CONNECT_MAX_BYTES)
        return error_set(err, ERROR_INVALID,
                         "a Connect message of %zu bytes is over the limit of %d", length,
                         CONNECT_MAX_BYTES);
    if (length > reader.size)
        return 0;
    *message = json_decode_object(reader.data, length, err);
    return *message ? (ssize_t)(size - reader.size + length) : -1;
}
