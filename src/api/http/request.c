#include "api/http/request.h"

#include "artifacts/visibility.h"
#include "base/tenant.h"
#include "base/text.h"

enum {
    STREAM_BLOCK_BYTES = 64 * 1024,
    CHUNKED_BLOCK_BYTES = 4 * 1024, /* unused but for HTTP/1.0: chunks skip this buffer */
    ALL_READS_BYTES = 4 * 1024 * 1024,
    LEAST_READ_BYTES = 12 * 1024,
    DEFAULT_KEEPALIVE_S = 50,
};

/* Sets `first` and `second` to what up to two "*" match, but only if the whole path matches. */
static bool matches(const char *pattern, const char *path, char **first, char **second)
{
    const char *star = first ? strchr(pattern, '*') : NULL;

    if (!star)
        return strcmp(pattern, path) == 0;
    if (strncmp(pattern, path, (size_t)(star - pattern)) != 0)
        return false;

    const char *start = path + (star - pattern);
    const char *end = strchrnul(start, '/');
    g_autofree char *text = end == start ? NULL : g_uri_unescape_segment(start, end, NULL);
    if (!text || !matches(star + 1, end, second, NULL))
        return false;
    *first = TAKE(text);
    return true;
}

bool request_match(struct request *request, const struct route *routes, const char *path)
{
    for (const struct route *route = routes; route->method; route++) {
        if (strcmp(route->method, request->method) == 0 &&
            matches(route->pattern, path, &request->parameter, &request->second_parameter)) {
            request->route = route;
            return true;
        }
    }
    return false;
}

const char *request_header(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

bool request_is_secure(const struct request *request)
{
    const union MHD_ConnectionInfo *tls =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);

    return (tls && tls->tls_session && !request->from_node) ||
           g_strcmp0(request_header(request, "x-forwarded-proto"), "https") == 0;
}

static const char *keep(struct request *request, char *text)
{
    g_ptr_array_add(request->strings, text);
    return text;
}

const char *request_query(struct request *request, const char *name, const char *fallback)
{
    const char *raw = MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);

    if (!raw)
        return fallback;

    /* A value that does not decode is taken as it is, so that it is not mistaken for none. */
    char *text = g_uri_unescape_string(raw, NULL);
    return text ? keep(request, text) : raw;
}

int request_query_int(struct request *request, const char *name, int64_t min, int64_t max,
                      int64_t *out, struct error *err)
{
    const char *text = request_query(request, name, NULL);

    return text && text_parse_count(text, min, max, out, err) < 0 ? error_wrap(err, "%s", name) : 0;
}

bool request_query_flag(struct request *request, const char *name)
{
    return strcmp(request_query(request, name, "false"), "true") == 0;
}

/* "Basic base64(NAME:)". Only the last colon ends the name, so "USER:GROUP" can be given. */
const char *request_user(struct request *request, struct error *err)
{
    static const char scheme[] = "Basic ";
    const char *header = request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    const char *fallback = request->sandbox->record.spec.user;

    if (!header)
        return fallback ? fallback : "";

    g_autoptr(GBytes) decoded = g_ascii_strncasecmp(header, scheme, strlen(scheme)) == 0
                                    ? text_decode_base64(header + strlen(scheme))
                                    : NULL;
    if (!decoded || g_bytes_get_size(decoded) == 0) {
        error_set(err, ERROR_INVALID, "authorization must be Basic, with the user's name");
        return NULL;
    }

    char *user = g_strndup(g_bytes_get_data(decoded, NULL), g_bytes_get_size(decoded));
    char *colon = strrchr(user, ':');
    if (colon)
        *colon = '\0';
    return keep(request, user);
}

int64_t request_keepalive_ms(const struct request *request)
{
    const char *interval = request_header(request, "keepalive-ping-interval");
    gint64 seconds;

    if (!interval || !g_ascii_string_to_signed(interval, 10, 1, 3600, &seconds, NULL))
        seconds = DEFAULT_KEEPALIVE_S;
    return seconds * 1000;
}

uint32_t request_read_bytes(const struct request *request)
{
    int share = ALL_READS_BYTES / (request->service->streams + 1);

    return (uint32_t)CLAMP(share, LEAST_READ_BYTES, PROTOCOL_CHUNK_BYTES);
}

const char *request_tenant(const struct request *request)
{
    return api_key_tenant(request->key);
}

const char *request_own_name(struct request *request, const char *name)
{
    return keep(request, tenant_qualify(request_tenant(request), name));
}

const char *request_new_name(struct request *request, const char *name)
{
    return keep(request, tenant_new_name(request_tenant(request), name));
}

int request_source_name(struct request *request, const char **name, struct error *err)
{
    if (!*name)
        return 0;
    *name = keep(request, visibility_resolve_source(request->artifacts, request->key, *name, err));
    return *name ? 0 : -1;
}

/* Returns a copy, since an answer shares parts with what the daemon keeps. */
static json_t *without_tenant(const char *tenant, json_t *value, bool is_name)
{
    static const char *const names[] = { "alias",      "aliases", "from",     "image",
                                         "name",       "names",   "snapshot", "snapshotID",
                                         "templateID", "volume",  "volumeID", NULL };
    static const char *const users_own[] = { "env", "labels", "metadata", NULL };
    json_t *copy = json_is_object(value)  ? json_object()
                   : json_is_array(value) ? json_array()
                                          : NULL;
    const char *text = json_string_value(value);
    const char *key;
    json_t *inner;
    size_t i;

    if (!copy)
        return text && is_name && tenant_owns(tenant, text) ? json_string(tenant_unqualified(text))
                                                            : json_incref(value);
    json_array_foreach (value, i, inner)
        json_array_append_new(copy, without_tenant(tenant, inner, is_name));
    json_object_foreach (value, key, inner)
        json_object_set_new(copy, key,
                            g_strv_contains(users_own, key)
                                ? json_incref(inner)
                                : without_tenant(tenant, inner, g_strv_contains(names, key)));
    return copy;
}

json_t *request_plain_names(const struct request *request, json_t *answer)
{
    AUTO_JSON *owned = answer;

    return request->key ? without_tenant(request->key->name, owned, false) : TAKE(owned);
}

struct sandbox *request_sandbox(struct request *request, struct error *err)
{
    if (!request->sandbox)
        request->sandbox =
            sandbox_table_find(request->supervisor->sandboxes, request->parameter, err);
    return request->sandbox;
}

void request_add_ephemeral(struct request *request, struct sandbox *sandbox)
{
    g_ptr_array_add(request->client_conn->ephemeral, sandbox_ref(sandbox));
}

void reply_header(struct request *request, const char *name, const char *value)
{
    if (request->response && value)
        MHD_add_response_header(request->response, name, value);
}

static int reply(struct request *request, unsigned status, const char *content_type,
                 struct MHD_Response *response)
{
    request->status = status;
    request->response = response;
    reply_header(request, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    return 0;
}

int reply_empty(struct request *request, unsigned status)
{
    return reply(request, status, NULL,
                 MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
}

int reply_json(struct request *request, unsigned status, json_t *body)
{
    AUTO_JSON *shown = request->route && request->route->plane == PLANE_CONTROL
                           ? request_plain_names(request, body)
                           : body;
    char *text = json_encode(shown, 0);

    return reply(request, status, "application/json",
                 MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE));
}

int reply_text(struct request *request, const char *content_type, GString *text)
{
    size_t size = text->len;

    return reply(
        request, MHD_HTTP_OK, content_type,
        MHD_create_response_from_buffer(size, g_string_free(text, FALSE), MHD_RESPMEM_MUST_FREE));
}

int reply_from_fd(struct request *request, int fd, off_t offset, uint64_t size)
{
    return reply(request, MHD_HTTP_OK, "application/octet-stream",
                 MHD_create_response_from_fd_at_offset64(size, fd, (uint64_t)offset));
}

struct stream {
    struct service *service; /* the request may be gone when the stream is freed */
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

    stream->service->streams--;
    g_byte_array_unref(stream->pending);
    g_free(stream);
}

int reply_stream(struct request *request, const char *content_type,
                 int (*next)(struct request *request, GByteArray *out))
{
    return reply_stream_of(request, MHD_SIZE_UNKNOWN, content_type, next);
}

int reply_stream_of(struct request *request, uint64_t size, const char *content_type,
                    int (*next)(struct request *request, GByteArray *out))
{
    struct stream *stream = g_new0(struct stream, 1);
    size_t block = size == MHD_SIZE_UNKNOWN ? CHUNKED_BLOCK_BYTES : STREAM_BLOCK_BYTES;

    *stream = (struct stream){
        .service = request->service, .request = request, .next = next, .pending = g_byte_array_new()
    };
    request->service->streams++;
    /* A reader may pause for as long as it likes, as on a pipe. */
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    return reply(request, MHD_HTTP_OK, content_type,
                 MHD_create_response_from_callback(size, block, stream_read, stream, stream_free));
}
