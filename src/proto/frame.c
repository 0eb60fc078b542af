#include "proto/frame.h"

#include <stdlib.h>
#include <string.h>

ssize_t frame_parse(const uint8_t *data, size_t size, struct frame *out, struct error *err)
{
    size_t padding = 0;

    *out = (struct frame){ 0 };
    while (padding < size && data[padding] == 0)
        padding++;
    if (padding > 0)
        return (ssize_t)padding;

    struct reader header = { .data = data, .size = size };
    uint8_t type = get_u8(&header);
    uint32_t id = get_u32(&header);
    size_t payload = get_u32(&header);
    if (header.bad)
        return 0;
    if (payload > FRAME_MAX_PAYLOAD)
        return error_set(err, ERROR_LIMIT, "a frame of %zu bytes is over the limit of %d", payload,
                         FRAME_MAX_PAYLOAD);
    if (payload >= header.size)
        return 0;

    if (header.data[payload] == FRAME_TRAILER)
        *out = (struct frame){ .type = type, .id = id, .data = header.data, .size = payload };
    else if (header.data[payload] != 0)
        return error_set(err, ERROR_INVALID, "a frame has no trailer");
    return (ssize_t)(FRAME_HEADER_BYTES + payload + 1);
}

void writer_clear(struct writer *writer)
{
    free(writer->data);
    *writer = (struct writer){ 0 };
}

uint8_t *writer_extend(struct writer *writer, size_t size)
{
    if (!writer->data || size > writer->capacity - writer->size) {
        writer->capacity = writer->size + size + writer->capacity / 2 + 256;
        writer->data = realloc(writer->data, writer->capacity);
        if (!writer->data)
            abort();
    }
    writer->size += size;
    return writer->data + writer->size - size;
}

void writer_consume(struct writer *writer, size_t size)
{
    writer->size -= size;
    if (size > 0 && writer->size > 0)
        memmove(writer->data, writer->data + size, writer->size);
}

void put_raw(struct writer *writer, const void *data, size_t size)
{
    if (size > 0)
        memcpy(writer_extend(writer, size), data, size);
}

static void put_number(struct writer *writer, uint64_t value, size_t width)
{
    uint8_t *bytes = writer_extend(writer, width);

    for (size_t i = width; i-- > 0; value >>= 8)
        bytes[i] = (uint8_t)value;
}

void put_u8(struct writer *writer, uint8_t value)
{
    put_number(writer, value, 1);
}

void put_u32(struct writer *writer, uint32_t value)
{
    put_number(writer, value, 4);
}

void put_u64(struct writer *writer, uint64_t value)
{
    put_number(writer, value, 8);
}

void put_bytes(struct writer *writer, const void *data, size_t size)
{
    put_u32(writer, (uint32_t)size);
    put_raw(writer, data, size);
}

void put_text(struct writer *writer, const char *text)
{
    text = text ? text : "";
    put_bytes(writer, text, strlen(text) + 1);
}

void put_texts(struct writer *writer, const char *const *texts)
{
    uint32_t count = 0;

    while (texts && texts[count])
        count++;
    put_u32(writer, count);
    for (uint32_t i = 0; i < count; i++)
        put_text(writer, texts[i]);
}

void put_frame(struct writer *writer, uint8_t type, uint32_t id, const void *data, size_t size)
{
    put_u8(writer, type);
    put_u32(writer, id);
    put_bytes(writer, data, size);
    put_u8(writer, FRAME_TRAILER);
}

static const uint8_t *take(struct reader *reader, size_t size)
{
    if (reader->bad || size > reader->size) {
        reader->bad = true;
        return NULL;
    }
    reader->data += size;
    reader->size -= size;
    return reader->data - size;
}

static uint64_t get_number(struct reader *reader, size_t width)
{
    const uint8_t *bytes = take(reader, width);
    uint64_t value = 0;

    for (size_t i = 0; bytes && i < width; i++)
        value = value << 8 | bytes[i];
    return value;
}

uint8_t get_u8(struct reader *reader)
{
    return (uint8_t)get_number(reader, 1);
}

uint32_t get_u32(struct reader *reader)
{
    return (uint32_t)get_number(reader, 4);
}

uint64_t get_u64(struct reader *reader)
{
    return get_number(reader, 8);
}

const uint8_t *get_bytes(struct reader *reader, size_t *size)
{
    size_t claimed = get_u32(reader);
    const uint8_t *bytes = take(reader, claimed);

    *size = bytes ? claimed : 0;
    return bytes ? bytes : (const uint8_t *)"";
}

const char *get_text(struct reader *reader)
{
    size_t size;
    const char *text = (const char *)get_bytes(reader, &size);

    if (size > 0 && strnlen(text, size) == size - 1)
        return text;
    reader->bad = true;
    return "";
}

const char **get_texts(struct reader *reader)
{
    enum { SHORTEST_TEXT_BYTES = 5 };
    size_t count = get_u32(reader);

    if (count > reader->size / SHORTEST_TEXT_BYTES) {
        reader->bad = true;
        count = 0;
    }
    const char **texts = calloc(count + 1, sizeof(*texts));
    if (!texts)
        abort();
    for (size_t i = 0; i < count; i++)
        texts[i] = get_text(reader);
    return texts;
}

int reader_check(const struct reader *reader, struct error *err)
{
    if (reader->bad)
        return error_set(err, ERROR_INTERNAL, "a message between host and agent is malformed");
    return 0;
}
