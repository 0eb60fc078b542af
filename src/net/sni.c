#include "net/sni.h"

#include "proto/frame.h"

enum { RECORD_HEADER_BYTES = 5, CLIENT_HELLO = 1, VERSION_AND_RANDOM_BYTES = 34, SERVER_NAME = 0 };

static size_t get_number(struct reader *from, int bytes)
{
    size_t number = 0;

    while (bytes-- > 0)
        number = number << 8 | get_u8(from);
    return number;
}

static struct reader get_part(struct reader *from, size_t size)
{
    const struct reader part = { .data = from->data, .size = size };

    if (from->bad || size > from->size) {
        *from = (struct reader){ .bad = true };
        return *from;
    }
    from->data += size;
    from->size -= size;
    return part;
}

/* What follows a length of so many bytes. */
static struct reader get_vector(struct reader *from, int bytes)
{
    return get_part(from, get_number(from, bytes));
}

static bool read_hello(struct reader hello, char name[POLICY_NAME_BYTES])
{
    int names = 0;

    get_part(&hello, VERSION_AND_RANDOM_BYTES);
    get_vector(&hello, 1); /* the session id, the cipher suites, the compression methods */
    get_vector(&hello, 2);
    get_vector(&hello, 1);

    struct reader extensions = get_vector(&hello, 2);
    while (extensions.size > 0 && !extensions.bad) {
        size_t type = get_number(&extensions, 2);
        struct reader extension = get_vector(&extensions, 2);

        if (type != SERVER_NAME)
            continue;
        struct reader list = get_vector(&extension, 2);
        bool is_host_name = get_u8(&list) == 0;
        struct reader host = get_vector(&list, 2);
        if (!is_host_name || host.bad || list.size > 0 || extension.size > 0 ||
            !policy_normalise_name((const char *)host.data, host.size, name))
            return false;
        names++;
    }
    return names == 1 && !extensions.bad && hello.size == 0;
}

/* A hello may be spread over any number of records. */
int sni_parse(const uint8_t *stream, size_t size, char name[POLICY_NAME_BYTES])
{
    struct reader records = { .data = stream, .size = MIN(size, SNI_MAX_BYTES) };
    AUTO(writer_clear) struct writer joined = { 0 };

    while (records.size >= RECORD_HEADER_BYTES) {
        if (get_number(&records, 3) >> 16 != SNI_FIRST_BYTE)
            return -1;

        struct reader record = get_vector(&records, 2);
        if (record.bad)
            break;
        if (record.size == 0)
            return -1;
        put_raw(&joined, record.data, record.size);

        struct reader handshake = { .data = joined.data, .size = joined.size };
        if (get_u8(&handshake) != CLIENT_HELLO)
            return -1;
        struct reader hello = get_vector(&handshake, 3);
        if (!hello.bad)
            return read_hello(hello, name) ? 1 : -1;
    }
    return size >= SNI_MAX_BYTES ? -1 : 0;
}
