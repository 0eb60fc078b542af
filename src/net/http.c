#include "net/http.h"

#include "base/scope.h"

#include <microhttpd.h>

#define LINE_END "\r\n"

enum { CHUNK_LINE_MAX_BYTES = 1024, CHUNK_SIZE_MAX_DIGITS = 15 };

bool http_is_token(const char *text)
{
    return *text && !text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "!#$%&'*+-.^_`|~")];
}

bool http_is_one_line(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (g_ascii_iscntrl(text[i]) && text[i] != '\t')
            return false;
    return true;
}

static bool add_header(struct http_head *head, char *line)
{
    const char *name = strsep(&line, ":");

    if (!line || !http_is_token(name) || head->count == HTTP_MAX_HEADERS)
        return false;
    head->headers[head->count++] = (struct http_header){ name, g_strstrip(line) };
    return true;
}

ssize_t http_parse_head(const uint8_t *data, size_t size, struct http_head *head)
{
    const uint8_t *blank =
        size ? memmem(data, MIN(size, HTTP_HEAD_MAX_BYTES), LINE_END LINE_END, 4) : NULL;

    if (!blank)
        return size >= HTTP_HEAD_MAX_BYTES ? -1 : 0;

    size_t length = (size_t)(blank - data) + strlen(LINE_END);
    http_head_clear(head);
    head->storage = g_memdup2(data, length);
    for (char *line = head->storage, *end; line < head->storage + length;
         line = end + strlen(LINE_END)) {
        end = memmem(line, length - (size_t)(line - head->storage), LINE_END, strlen(LINE_END));
        *end = '\0';
        if (!http_is_one_line(line, (size_t)(end - line)) ||
            (line > head->storage && !add_header(head, line)))
            return -1;
    }

    char *rest = head->storage;
    head->words[0] = strsep(&rest, " ");
    head->words[1] = strsep(&rest, " ");
    head->words[2] = rest ? rest : "";
    return head->words[1] ? (ssize_t)(length + strlen(LINE_END)) : -1;
}

void http_head_clear(struct http_head *head)
{
    g_free(head->storage);
    head->storage = NULL;
    head->count = 0;
}

bool http_is_plain_request(const struct http_head *head)
{
    return http_is_token(head->words[0]) && strcmp(head->words[0], "CONNECT") != 0 &&
           head->words[1][0] == '/' && !strchr(head->words[1], '\t') &&
           (strcmp(head->words[2], "HTTP/1.1") == 0 || strcmp(head->words[2], "HTTP/1.0") == 0);
}

static int find(const struct http_head *head, const char *name, const char **value)
{
    int count = 0;

    for (int i = 0; i < head->count; i++) {
        if (g_ascii_strcasecmp(head->headers[i].name, name) == 0) {
            *value = head->headers[i].value;
            count++;
        }
    }
    return count;
}

const char *http_header(const struct http_head *head, const char *name)
{
    const char *value = NULL;

    return find(head, name, &value) == 1 ? value : NULL;
}

bool http_has_value(const struct http_head *head, const char *name, const char *value)
{
    const char *found = http_header(head, name);

    return found && g_ascii_strcasecmp(found, value) == 0;
}

void http_drop_repeats(struct http_head *head, const char *name)
{
    const char *first = NULL;
    int kept = 0;

    for (int i = 0; i < head->count; i++) {
        const struct http_header header = head->headers[i];
        bool is_named = g_ascii_strcasecmp(header.name, name) == 0;

        if (!is_named || g_strcmp0(first, header.value) != 0)
            head->headers[kept++] = header;
        if (is_named && !first)
            first = header.value;
    }
    head->count = kept;
}

bool http_is_hop_header(const char *name)
{
    static const char *const names[] = {
        "connection",          "content-length",   "expect", "keep-alive",
        "proxy-authorization", "proxy-connection", "te",     "trailer",
        "transfer-encoding",   "upgrade"
    };

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (g_ascii_strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

bool http_body_begin(struct http_body *body, const struct http_head *head, bool is_request)
{
    const char *encoding = NULL;
    const char *length = NULL;
    guint64 left = 0;

    if (find(head, "transfer-encoding", &encoding) + find(head, "content-length", &length) > 1 ||
        (encoding && (g_ascii_strcasecmp(encoding, "chunked") != 0 ||
                      strcmp(head->words[2], "HTTP/1.0") == 0)) ||
        (length && !g_ascii_string_to_unsigned(length, 10, 0, G_MAXINT64, &left, NULL)))
        return false;
    *body = (struct http_body){ .state = left ? BODY_COUNTED : BODY_DONE,
                                .left = left,
                                .is_response = !is_request };
    if (encoding)
        body->state = BODY_CHUNK_SIZE;
    else if (!length && !is_request)
        body->state = BODY_UNTIL_CLOSE;
    return true;
}

static ssize_t next_line(struct http_body *body, const char *line, size_t size)
{
    const char *end = memmem(line, MIN(size, CHUNK_LINE_MAX_BYTES), LINE_END, strlen(LINE_END));

    if (!end)
        return size >= CHUNK_LINE_MAX_BYTES ? -1 : 0;
    if (!http_is_one_line(line, (size_t)(end - line)) ||
        (body->state == BODY_CHUNK_END && end > line))
        return -1;

    if (body->state == BODY_CHUNK_SIZE) {
        size_t digits = 0;

        for (body->left = 0; g_ascii_isxdigit(line[digits]) && digits < CHUNK_SIZE_MAX_DIGITS;
             digits++)
            body->left = 16 * body->left + (uint64_t)g_ascii_xdigit_value(line[digits]);
        if (digits == 0 ||
            (line + digits != end && !(body->is_response && strchr("; \t", line[digits]))))
            return -1;
        body->state = body->left ? BODY_CHUNK : BODY_TRAILER;
    } else if (body->state == BODY_CHUNK_END) {
        body->state = BODY_CHUNK_SIZE;
    } else if (end == line) {
        body->state = BODY_DONE;
    }
    return end - line + (ssize_t)strlen(LINE_END);
}

bool http_body_is_in_content(const struct http_body *body)
{
    return body->state == BODY_COUNTED || body->state == BODY_CHUNK ||
           body->state == BODY_UNTIL_CLOSE;
}

ssize_t http_body_next(struct http_body *body, const uint8_t *data, size_t size)
{
    if (size == 0 || body->state == BODY_DONE)
        return 0;
    if (!http_body_is_in_content(body))
        return next_line(body, (const char *)data, size);
    if (body->state == BODY_UNTIL_CLOSE)
        return (ssize_t)size;

    size = MIN(size, body->left);
    body->left -= size;
    if (body->left == 0)
        body->state = body->state == BODY_CHUNK ? BODY_CHUNK_END : BODY_DONE;
    return (ssize_t)size;
}

ssize_t http_body_read(struct http_body *body, GByteArray *input, void *out, size_t capacity)
{
    for (;;) {
        bool is_content = http_body_is_in_content(body);
        ssize_t size =
            http_body_next(body, input->data, is_content ? MIN(input->len, capacity) : input->len);

        if (size <= 0)
            return size;
        if (is_content)
            memcpy(out, input->data, (size_t)size);
        g_byte_array_remove_range(input, 0, (guint)size);
        if (is_content)
            return size;
    }
}

/* RFC 6455, section 5.2. */
uint64_t http_websocket_frame_size(const uint8_t *data, size_t size)
{
    enum { START_BYTES = 2, MASKED = 0x80, MASK_BYTES = 4, LENGTH_16 = 126, LENGTH_64 = 127 };

    if (size < START_BYTES)
        return 0;

    uint64_t length = data[1] & (MASKED - 1);
    size_t extra = length == LENGTH_64 ? 8 : length == LENGTH_16 ? 2 : 0;
    if (size - START_BYTES < extra)
        return 0;
    for (size_t i = 0; i < extra; i++)
        length = (i ? length << 8 : 0) | data[START_BYTES + i];
    return START_BYTES + extra + (data[1] & MASKED ? MASK_BYTES : 0) + (length & G_MAXINT64);
}

char *http_plain_response(int status, const char *content_type, const char *text)
{
    return g_strdup_printf("HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: "
                           "%zu\r\nConnection: close\r\n\r\n%s\n",
                           status, MHD_get_reason_phrase_for((unsigned)status), content_type,
                           strlen(text) + 1, text);
}
