#include "net/inspector.h"

#include "proto/frame.h"

#define SSH_BANNER "SSH-"

enum {
    TLS_LOWEST_TYPE = 0x14,
    TLS_HIGHEST_TYPE = 0x18,
    RECORD_HEADER_BYTES = 5,
    CLIENT_HELLO = 1,
    VERSION_AND_RANDOM_BYTES = 34,
    SERVER_NAME = 0,
};

static void move(GByteArray *input, size_t size, GByteArray *output)
{
    g_byte_array_append(output, input->data, (guint)size);
    g_byte_array_remove_range(input, 0, (guint)size);
}

/*
 * Returns 1 if no server could take the input for HTTP or TLS, -1 if one could, or 0 if more input
 * is needed to tell.
 */
static int is_other(const GByteArray *input)
{
    uint8_t first = input->data[0];

    if (memcmp(input->data, SSH_BANNER, MIN(input->len, strlen(SSH_BANNER))) == 0)
        return input->len >= strlen(SSH_BANNER);
    return g_ascii_isalpha(first) || g_ascii_isspace(first) ||
                   (first >= TLS_LOWEST_TYPE && first <= TLS_HIGHEST_TYPE)
               ? -1
               : 1;
}

static const char *classify(struct inspector *inspector, const GByteArray *input)
{
    char name[POLICY_NAME_BYTES];
    int other = inspector->may_be_other ? is_other(input) : -1;

    inspector->is_tls = input->data[0] == SNI_FIRST_BYTE && !inspector->proxy_headers;
    if (other >= 0) {
        inspector->state = other ? INSPECT_NOTHING : INSPECT_FIRST;
        return NULL;
    }
    if (!inspector->is_tls) {
        inspector->state = INSPECT_HTTP;
        return g_ascii_isalpha(input->data[0]) ? NULL : "it is neither HTTP nor TLS";
    }

    int found = sni_parse(input->data, input->len, name);
    if (found <= 0)
        return found < 0 ? "its TLS hello shows no name" : NULL;
    inspector->state = INSPECT_NOTHING;
    return inspector->allows(inspector->data, name) ? NULL : POLICY_DENIED_NAME;
}

static void rewrite_for_proxy(const struct inspector *inspector, const struct http_head *head,
                              const char *host, GByteArray *output)
{
    g_autoptr(GString) text = g_string_new(NULL);

    g_string_printf(text, "%s http://%s%s %s\r\n%s", head->words[0], host, head->words[1],
                    head->words[2], inspector->proxy_headers);
    for (const struct http_header *header = head->headers; header < head->headers + head->count;
         header++)
        if (g_ascii_strcasecmp(header->name, "proxy-authorization") != 0)
            g_string_append_printf(text, "%s: %s\r\n", header->name, header->value);
    g_string_append(text, "\r\n");
    g_byte_array_append(output, (const uint8_t *)text->str, (guint)text->len);
}

/* Checks one request's head. Leaves `input` unchanged if the head is incomplete. */
static const char *pass_head(struct inspector *inspector, GByteArray *input, GByteArray *output)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    ssize_t size = http_parse_head(input->data, input->len, &head);

    if (size == 0)
        return NULL;
    if (size < 0 || !http_is_plain_request(&head) ||
        !http_body_begin(&inspector->body, &head, true))
        return "it is no plain HTTP request";

    const char *value = http_header(&head, "host");
    size_t length = value ? strcspn(value, ":") : 0;
    const char *port = value && value[length] ? value + length + 1 : "";
    g_autofree char *host = g_strndup(value, length);
    char name[POLICY_NAME_BYTES];
    if (!host || port[strspn(port, G_CSET_DIGITS)])
        return "its request names no one host";

    bool is_name = policy_normalise_name(host, length, name);
    if (!inspector->allows(inspector->data, is_name ? name : host))
        return POLICY_DENIED_NAME;
    if (!inspector->proxy_headers) {
        move(input, (size_t)size, output);
        return NULL;
    }
    rewrite_for_proxy(inspector, &head, host, output);
    g_byte_array_remove_range(input, 0, (guint)size);
    return NULL;
}

const char *inspector_pass(struct inspector *inspector, GByteArray *input, GByteArray *output)
{
    const char *why =
        input->len > 0 && inspector->state == INSPECT_FIRST ? classify(inspector, input) : NULL;

    if (!why && inspector->state == INSPECT_NOTHING)
        move(input, input->len, output);
    for (guint before = 0;
         !why && inspector->state == INSPECT_HTTP && input->len > 0 && input->len != before;) {
        before = input->len;
        if (inspector->body.state == BODY_DONE) {
            why = pass_head(inspector, input, output);
            continue;
        }

        ssize_t size = http_body_next(&inspector->body, input->data, input->len);
        if (size < 0)
            return "its body is framed wrongly";
        move(input, (size_t)size, output);
    }
    return why;
}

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

/* Reads a TLS vector: a length that takes `bytes` bytes, and then that much data. */
static struct reader get_vector(struct reader *from, int bytes)
{
    return get_part(from, get_number(from, bytes));
}

static bool read_hello(struct reader hello, char name[POLICY_NAME_BYTES])
{
    int names = 0;

    get_part(&hello, VERSION_AND_RANDOM_BYTES);
    get_vector(&hello, 1); /* Skip the session id, the cipher suites and the compression methods. */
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
