#include "api/passage.h"

#include "api/upgrade.h"
#include "net/http.h"

enum { RESPONSE_BLOCK_BYTES = 128 * 1024 };

struct passage {
    struct carrier *carrier;
    struct http_head head; /* the reply's */
    struct http_body body;
    int status;
    bool chunked;  /* the request's body */
    bool unwanted; /* the server has stopped reading it */
};

void passage_open(struct request *request, struct carrier *carrier)
{
    carrier->request = request;
    carrier->input = g_byte_array_new();
    request->passage = g_new0(struct passage, 1);
    request->passage->carrier = carrier;
}

static bool is_whole(const struct passage *passage)
{
    const char *connection = http_header(&passage->head, MHD_HTTP_HEADER_CONNECTION);

    return passage->status >= MHD_HTTP_OK && !passage->unwanted &&
           passage->carrier->input->len == 0 &&
           (passage->body.state == BODY_DONE || passage->status == MHD_HTTP_NO_CONTENT) &&
           !(connection && g_ascii_strcasecmp(connection, "close") == 0);
}

void passage_close(struct request *request)
{
    g_autofree struct passage *passage = TAKE(request->passage);

    if (!passage)
        return;

    bool whole = is_whole(passage);
    g_byte_array_unref(passage->carrier->input);
    passage->carrier->close(passage->carrier, whole);
    http_head_clear(&passage->head);
}

struct copying {
    GString *head;
    const char *const *withheld;
};

static enum MHD_Result add_header(void *data, enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    const struct copying *copying = data;
    g_autofree char *lower = g_ascii_strdown(name, -1);

    (void)kind;
    if (http_is_token(name) && value && !strpbrk(value, "\r\n") && !http_is_hop_header(name) &&
        !g_strv_contains(copying->withheld, lower) && !g_str_has_prefix(lower, LINK_HEADERS))
        g_string_append_printf(copying->head, "%s: %s\r\n", name, value);
    return MHD_YES;
}

GString *passage_head(const struct request *request, const char *const *withheld)
{
    struct copying copying = { g_string_new(NULL), withheld };

    /* The next server might take either for the end of the line. */
    g_string_printf(copying.head, "%s %s", request->method, request->target);
    g_strdelimit(copying.head->str, "\r\n", '?');
    g_string_append(copying.head, " HTTP/1.1\r\n");
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, add_header, &copying);
    return copying.head;
}

static int pass_on(struct passage *passage, const void *data, size_t size, struct error *err)
{
    int result = passage->unwanted ? 1 : passage->carrier->send(passage->carrier, data, size, err);

    passage->unwanted = result > 0;
    return MIN(result, 0);
}

int passage_begin(struct request *request, GString *head, const GByteArray *body, bool keep_alive,
                  struct error *err)
{
    const char *upgrade = request_header(request, MHD_HTTP_HEADER_UPGRADE);
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    struct passage *passage = request->passage;

    passage->chunked = !body && request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    if (passage->chunked)
        g_string_append(head, "Transfer-Encoding: chunked\r\n");
    else if (body || length)
        g_string_append_printf(head, "Content-Length: %lu\r\n",
                               body ? body->len : g_ascii_strtoull(length, NULL, 10));
    if (upgrade && http_is_token(upgrade))
        g_string_append_printf(head, "Connection: Upgrade\r\nUpgrade: %s\r\n", upgrade);
    else if (!keep_alive)
        g_string_append(head, "Connection: close\r\n");
    g_string_append(head, "\r\n");
    if (body)
        g_string_append_len(head, (const char *)body->data, body->len);
    return pass_on(passage, head->str, head->len, err);
}

int passage_receive(struct request *request, const void *data, size_t size, struct error *err)
{
    g_autoptr(GString) chunk = g_string_new(NULL);

    if (!request->passage->chunked)
        return pass_on(request->passage, data, size, err);
    g_string_printf(chunk, "%zx\r\n", size);
    g_string_append(g_string_append_len(chunk, data, (gssize)size), "\r\n");
    return pass_on(request->passage, chunk->str, chunk->len, err);
}

/* Returns the status, past any that is only informational. */
static int read_head(struct passage *passage, struct error *err)
{
    struct carrier *carrier = passage->carrier;
    struct http_head *head = &passage->head;

    for (guint64 status;;) {
        ssize_t size = http_parse_head(carrier->input->data, carrier->input->len, head);
        int more = size == 0 ? carrier->receive(carrier, err) : 0;

        if (more < 0)
            return -1;
        if (more > 0)
            continue;
        if (size <= 0 || !g_ascii_string_to_unsigned(head->words[1], 10, 100, 599, &status, NULL) ||
            !http_body_begin(&passage->body, head, false))
            return carrier->explain_nonsense(carrier, err);
        g_byte_array_remove_range(carrier->input, 0, (guint)size);
        if (status >= MHD_HTTP_OK || status == MHD_HTTP_SWITCHING_PROTOCOLS)
            return (int)status;
    }
}

int passage_await(struct request *request, struct error *err)
{
    struct passage *passage = request->passage;

    if (passage->chunked && pass_on(passage, "0\r\n\r\n", strlen("0\r\n\r\n"), err) < 0)
        return -1;
    passage->status = read_head(passage, err);
    if (passage->status == MHD_HTTP_SWITCHING_PROTOCOLS &&
        !(http_header(&passage->head, MHD_HTTP_HEADER_UPGRADE) &&
          request_header(request, MHD_HTTP_HEADER_UPGRADE)))
        return passage->carrier->explain_nonsense(passage->carrier, err);
    return passage->status;
}

static ssize_t read_content(void *data, uint64_t position, char *out, size_t capacity)
{
    struct passage *passage = data;
    struct error ignored;

    (void)position;
    for (;;) {
        ssize_t size = http_body_read(&passage->body, passage->carrier->input, out, capacity);

        if (size > 0)
            return size;
        if (passage->body.state == BODY_DONE)
            return MHD_CONTENT_READER_END_OF_STREAM;

        int more = size < 0 ? -1 : passage->carrier->receive(passage->carrier, &ignored);
        if (more <= 0)
            return more == 0 && passage->body.state == BODY_UNTIL_CLOSE
                       ? MHD_CONTENT_READER_END_OF_STREAM
                       : MHD_CONTENT_READER_END_WITH_ERROR;
    }
}

static void on_upgrade(void *data, struct MHD_Connection *connection, void *context,
                       const char *early, size_t early_size, MHD_socket fd,
                       struct MHD_UpgradeResponseHandle *handle)
{
    struct passage *passage = data;
    struct error ignored;

    (void)connection;
    (void)context;
    (void)fd;
    if (pass_on(passage, early, early_size, &ignored) == 0)
        upgrade_serve(passage->carrier, handle);
    else
        MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

void passage_reply(struct request *request)
{
    struct passage *passage = request->passage;
    const struct http_head *head = &passage->head;
    const char *upgrade = http_header(head, MHD_HTTP_HEADER_UPGRADE);
    bool switches = passage->status == MHD_HTTP_SWITCHING_PROTOCOLS;
    bool counted = http_header(head, MHD_HTTP_HEADER_CONTENT_LENGTH);

    request->status = (unsigned)passage->status;
    request->response =
        switches
            ? MHD_create_response_for_upgrade(on_upgrade, passage)
            : MHD_create_response_from_callback(counted ? passage->body.left : MHD_SIZE_UNKNOWN,
                                                RESPONSE_BLOCK_BYTES, read_content, passage, NULL);
    for (const struct http_header *header = head->headers;
         request->response && header < head->headers + head->count; header++)
        if (!http_is_hop_header(header->name) || (header->value == upgrade && switches))
            MHD_add_response_header(request->response, header->name, header->value);
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
}

void passage_switch(struct request *request)
{
    request->status = MHD_HTTP_SWITCHING_PROTOCOLS;
    request->response = MHD_create_response_for_upgrade(on_upgrade, request->passage);
    reply_header(request, MHD_HTTP_HEADER_UPGRADE, "tcp");
}
