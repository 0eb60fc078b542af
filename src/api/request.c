#include "api/request.h"

enum { STREAM_BLOCK_BYTES = 128 * 1024 };

const char *request_header(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_query(struct request *request, const char *name, const char *fallback)
{
    const char *raw = MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
    char *text = raw ? g_uri_unescape_string(raw, NULL) : NULL;

    if (!text)
        return fallback;
    g_ptr_array_add(request->strings, text);
    return text;
}

struct sandbox *request_sandbox(struct request *request, struct error *err)
{
    request->sandbox = registry_find(request->host->registry, request->parameter, err);
    return request->sandbox;
}

void request_bind(struct request *request, struct sandbox *sandbox)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT);

    g_ptr_array_add(info->socket_context, sandbox_ref(sandbox));
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
}

static int reply(struct request *request, unsigned status, const char *content_type,
                 struct MHD_Response *response)
{
    request->status = status;
    request->response = response;
    if (response && content_type)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    return 0;
}

int reply_empty(struct request *request, unsigned status)
{
    return reply(request, status, NULL,
                 MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
}

int reply_json(struct request *request, unsigned status, json_t *body)
{
    char *text = json_encode(body, 0);

    json_decref(body);
    return reply(request, status, "application/json",
                 MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE));
}

struct stream {
    struct request *request;
    int (*next)(struct request *request, GByteArray *out);
    GByteArray *pending;
    size_t sent;
    int state;
};

static ssize_t stream_read(void *data, uint64_t position, char *out, size_t capacity)
{
    struct stream *stream = data;

    (void)position;
    while (stream->sent == stream->pending->len) {
        if (stream->state != STREAM_MORE)
            return stream->state == STREAM_END ? MHD_CONTENT_READER_END_OF_STREAM
                                               : MHD_CONTENT_READER_END_WITH_ERROR;
        stream->sent = 0;
        g_byte_array_set_size(stream->pending, 0);
        stream->state = stream->next(stream->request, stream->pending);
    }

    size_t size = MIN(capacity, stream->pending->len - stream->sent);
    memcpy(out, stream->pending->data + stream->sent, size);
    stream->sent += size;
    return (ssize_t)size;
}

static void stream_free(void *data)
{
    struct stream *stream = data;

    g_byte_array_unref(stream->pending);
    g_free(stream);
}

int reply_stream(struct request *request, const char *content_type,
                 int (*next)(struct request *request, GByteArray *out))
{
    struct stream *stream = g_new0(struct stream, 1);

    *stream = (struct stream){ .request = request, .next = next, .pending = g_byte_array_new() };
    /* A reader may pause for as long as it likes, as on a pipe. */
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    return reply(request, MHD_HTTP_OK, content_type,
                 MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES,
                                                   stream_read, stream, stream_free));
}
